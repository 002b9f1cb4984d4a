"""The judge that needs no key: Hugging Face models in a child process. Only the child imports torch."""

from tallygate.evaluators.judges.local.judge import LocalJudge, Support
from tallygate.evaluators.judges.local.languages import CannotRead

__all__ = ["CannotRead", "LocalJudge", "Support"]
