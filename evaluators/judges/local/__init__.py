"""The judge that needs no key: Hugging Face models in a child process. Only the child imports torch.

In the parent, `judge` answers questions by way of `process`. In the `child`, the `method` turns `records` into prose,
splits an answer into `claims`, finds `passages` for each, and has the `models` read them and `signs` count their new
words. Back in the parent, `scoring` weighs all that. `fitting` finds the weights, and `tunings` keeps a user's own.
"""

from tallygate.evaluators.judges.local.judge import LocalJudge, Support
from tallygate.evaluators.judges.local.languages import CannotRead

__all__ = ["CannotRead", "LocalJudge", "Support"]
