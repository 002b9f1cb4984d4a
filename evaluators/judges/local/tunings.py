"""The file in which `eval tune` keeps the weights that it fitted to a user's labels."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.local.scoring import Weights


class Tuning(msgspec.Struct, frozen=True):
    """Weights for one evaluator with one version of one judge. They mean nothing to any other."""

    evaluator: str
    judge: str
    judge_version: str
    weights: Weights
    labels: int
    tuned_at: str


def read_tunings(file: Path) -> list[Tuning]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[Tuning])
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"cannot read {file}: {error}; restore it, or delete it to undo `eval tune`") from None


def keep_tuning(file: Path, tuning: Tuning) -> None:
    """It takes the place of an earlier one for the same evaluator and judge."""
    others = [each for each in read_tunings(file) if (each.evaluator, each.judge) != (tuning.evaluator, tuning.judge)]
    try:
        _write(file, [*others, tuning])
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}; name another file in evaluation.tuning") from None


def _write(file: Path, tunings: Sequence[Tuning]) -> None:
    # A proxy that starts just now must not find half a file.
    partial = file.with_name(f"{file.name}.partial")
    partial.write_bytes(msgspec.json.format(msgspec.json.encode(tunings)) + b"\n")
    partial.replace(file)
