"""Finds in the stored runs the models that are cheaper than another, and shown to be no worse."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import permutations
from typing import NamedTuple

from tallygate.accounting.database.interface import Database
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.savings.models import Swap
from tallygate.evaluators.runs.candidates import DEFAULT_MARGIN, no_worse
from tallygate.evaluators.runs.comparison import compare
from tallygate.evaluators.runs.gate import answer_figures
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.runs.volume import models_and_tags

_RUNS_SEARCHED = 200
_RUNS_COMPARED = 12


class _Priced(NamedTuple):
    run: Run
    attempts: Sequence[Attempt]
    cost_per_answer: Decimal


def proven_swaps(database: Database) -> list[Swap]:
    """Runs are compared if they had the same cases and judges. Only a model's newest run on a dataset counts."""
    store = RunStore(database)
    newest: dict[tuple[str, str | None], Run] = {}
    for run in store.newest(_RUNS_SEARCHED):
        if run.is_complete and run.has_rate and run.setup.target is None:
            newest.setdefault((run.setup.dataset, run.setup.model), run)
    comparable: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in list(newest.values())[:_RUNS_COMPARED]:
        comparable[run.setup.dataset_version, *sorted(run.setup.evaluators.items())].append(run)
    swaps = []
    for runs in comparable.values():
        priced = filter(None, (_priced(store, run) for run in runs if len(runs) > 1))
        swaps += [_swap(baseline, candidate) for baseline, candidate in permutations(priced, 2)]
    return [swap for swap in swaps if swap]


def _priced(store: RunStore, run: Run) -> _Priced | None:
    attempts = store.attempts(run.id)
    answers = answer_figures(attempts)
    return None if answers["cost"] is None else _Priced(run, attempts, Decimal(answers["cost"]) / answers["n"])


def _swap(baseline: _Priced, candidate: _Priced) -> Swap | None:
    models, tags = models_and_tags(baseline.attempts)
    model = candidate.run.setup.model
    if not (models and model and candidate.cost_per_answer < baseline.cost_per_answer):
        return None
    # A replay on the same model may cost a little less by chance.
    if models_and_tags(candidate.attempts)[0] == models:
        return None
    compared = compare(baseline.attempts, candidate.attempts)
    if compared["cost_change"] is None or not no_worse(baseline.attempts, candidate.attempts):
        return None
    evidence = (
        f"On {figures.plural(compared['n'], 'case')} of {candidate.run.setup.dataset}, {model} passed "
        f"{figures.share(compared['candidate_pass_rate'])} against {figures.share(compared['baseline_pass_rate'])}, "
        f"which is no worse by {DEFAULT_MARGIN * 100:.0f} points, for {-compared['cost_change']:.0%} less "
        f"(`tallygate eval compare {baseline.run.id} {candidate.run.id}`)."
    )
    return Swap(models, tags, model, -compared["cost_change"], compared["baseline_currency"], evidence)
