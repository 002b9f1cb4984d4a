"""The judge that needs no key: Hugging Face models in a child process. Only the child imports torch.

In the parent, `judge` answers questions by way of `process`. In the `child`, the `method` splits an answer into
`claims`, finds `passages` for each, and has the `models` score them.
"""

from tallygate.evaluators.judges.local.judge import LocalJudge, Support
from tallygate.evaluators.judges.local.languages import CannotRead

__all__ = ["CannotRead", "LocalJudge", "Support"]
