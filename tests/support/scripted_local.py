"""Gives the product a local judge whose models are scripted, and which is real in all else."""

import os
import re
from pathlib import Path

from tallygate.evaluators.judges.local.languages import Language

# Python runs this in each new process. Only the judge's child is changed by it.
_SITECUSTOMIZE = """
import sys
if "tallygate.evaluators.judges.local.child" in sys.orig_argv:
    from tallygate.evaluators.judges.local import loading
    from tests.support.scripted_local import Model
    loading.load = lambda *arguments, **options: Model()
"""


class Model:
    """Its log-odds are what the judged text asks for, as in "odds -2.5". It reads only English."""

    languages = frozenset([Language.ENGLISH])

    def fits(self, evidence, claim):
        return True

    def supports(self, pairs):
        return [self.addresses("", claim) for _, claim in pairs]

    def addresses(self, question, answer):
        asked = re.search(r"odds (-?\d+(?:\.\d+)?)", answer)
        return float(asked[1]) if asked else 9.0


def environment(folder):
    """As a process's `env`. The judge must be a named one, such as `local:scripted`, which has no fitted weights."""
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    for library in ("torch", "transformers"):
        (folder / f"{library}.py").touch()
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}
