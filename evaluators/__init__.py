"""Evaluation: evaluators and judges, the sampler and its worker, datasets, runs and their statistics.

Only the names listed in `public` are public. Import them from here.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tallygate.evaluators.public import *  # noqa: F403
else:
    # Importing any module in here runs this file, and a proxy with no judge needs little more than the settings.

    def __getattr__(name: str) -> object:
        # Public names are classes. Python also asks here for a submodule, before it imports one.
        if name == "__all__" or name[:1].isupper():
            public = importlib.import_module("tallygate.evaluators.public")
            if hasattr(public, name):
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
