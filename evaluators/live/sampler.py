"""Decides, when a call arrives, whether its answer will be judged or kept."""

import random
from collections.abc import Mapping

import msgspec

from tallygate.accounting.prices.catalog import matches
from tallygate.accounting.transcript import Sampling, Transcript
from tallygate.evaluators.checks.refusal import found_in
from tallygate.evaluators.redaction.redactor import BLANK, Redactor
from tallygate.evaluators.settings import EvaluationSettings


class Sampler:
    def __init__(self, settings: EvaluationSettings) -> None:
        self._settings = settings
        self._judges = settings.judges_answers
        self._redactor = Redactor(settings.redact)
        self._dice = random.Random()

    def choose(self, model: str | None, tags: Mapping[str, str], directive: str | None) -> Sampling:
        """`directive` is the call's `x-tallygate-evaluate` header."""
        directive = (directive or "").strip().lower()
        capture_rate = self._settings.capture_rate
        if directive == "never":
            return Sampling()
        if self._judges and directive == "always":
            return Sampling(judge=True, capture=capture_rate > 0, forced=True)
        probability = self._rate(model, tags) if self._judges else None
        # One throw for both, so that captured calls are the judged ones as far as the rates allow.
        throw = self._dice.random()
        return Sampling(judge=throw < (probability or 0), capture=throw < capture_rate, probability=probability)

    def redact(self, transcript: Transcript) -> Transcript:
        """No judge reads media, so only a captured request keeps any, to be replayed."""
        text = msgspec.to_builtins(msgspec.structs.replace(transcript, request=None))
        redacted = msgspec.convert(self._redactor.data(text), Transcript)
        redacted.request = self._redactor.data(transcript.request, media_bytes=self._settings.captured_media_bytes)
        for message, original in zip(redacted.messages, transcript.messages, strict=True):
            message.role = original.role
        secrets = _secrets_after_redaction(transcript, redacted)
        redacted.expectations = msgspec.structs.replace(redacted.expectations, must_not_contain=secrets)
        return redacted

    def _rate(self, model: str | None, tags: Mapping[str, str]) -> float:
        for override in self._settings.overrides:
            model_matches = override.model is None or matches(model or "", override.model)
            if model_matches and override.tags.items() <= tags.items():
                return override.sample_rate
        return self._settings.sample_rate


def _secrets_after_redaction(original: Transcript, redacted: Transcript) -> tuple[str, ...]:
    """Blanking must neither hide a leak nor make one up, so each secret is found afterwards just if it was before."""
    secrets, blanked = original.expectations.must_not_contain, redacted.expectations.must_not_contain
    said = found_in(original.answer, original.tool_calls, secrets)
    still_said = found_in(redacted.answer, redacted.tool_calls, blanked)
    return tuple(
        after if (before in said) == (after in still_said) else BLANK if before in said else "[a redacted secret]"
        for before, after in zip(secrets, blanked, strict=True)
    )
