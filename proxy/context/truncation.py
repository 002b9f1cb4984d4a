"""Notices a prompt that the server cut without a word, as Ollama does."""

from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.proxy.context.prompt_size import visible_text
from tallygate.proxy.upstream.attempt import Attempt

_PROVIDERS_THAT_CUT = (None, LOCAL_PROVIDER, "openrouter")
# Tokenizers put four to seven bytes of letters in a token. At ten, half of the prompt or more is missing.
_MOST_BYTES_IN_A_TOKEN = 10
# Where the count is that of a usual window to the token, the text need only be denser than is usual.
_USUAL_WINDOWS = frozenset(2**power for power in range(11, 19))
_USUAL_BYTES_IN_A_TOKEN = 4
_SMALLEST_BYTES = 4000
_SAMPLED_CHARACTERS = 200
# A Chinese character is three bytes, and as dense as four and a half letters.
_WEIGHT_OF_CHINESE = 1.5
_FIRST_CHINESE_CHARACTER = "\u3400"


def looks_truncated(attempt: Attempt, prompt_tokens: int) -> bool:
    request = attempt.request
    provider = attempt.upstream.provider if attempt.upstream else None
    bytes_in_a_token = _MOST_BYTES_IN_A_TOKEN
    if request.dialect.cuts_long_prompts:
        if _was_made_to_fit(attempt, prompt_tokens):
            return True
        if prompt_tokens in _USUAL_WINDOWS:
            bytes_in_a_token = _USUAL_BYTES_IN_A_TOKEN
    elif provider not in _PROVIDERS_THAT_CUT or not request.dialect.generates:
        return False
    return _has_more_letters(attempt, max(_SMALLEST_BYTES, prompt_tokens * bytes_in_a_token))


def _was_made_to_fit(attempt: Attempt, prompt_tokens: int) -> bool:
    """Cutting tokens leaves the window exactly full. Dropping whole messages leaves it less so."""
    fit = attempt.fit
    if fit.window is None:
        return False
    if fit.is_surely_over:
        return prompt_tokens <= fit.window * max(1, len(attempt.prompt.inputs))
    return prompt_tokens == fit.window and attempt.request.dialect.generates


def _has_more_letters(attempt: Attempt, most: int) -> bool:
    if len(attempt.request.body.raw) * _WEIGHT_OF_CHINESE <= most:
        return False
    text = "".join(map(visible_text, attempt.prompt.messages()))
    # A thin sample gives the share of letters. Runs of spaces or dashes take next to no tokens.
    odd_step = len(text) // _SAMPLED_CHARACTERS | 1
    sample = text[::odd_step]
    size = sum(
        len(letter.encode()) * (_WEIGHT_OF_CHINESE if letter >= _FIRST_CHINESE_CHARACTER else 1)
        for letter in sample
        if letter.isalnum()
    )
    return bool(sample) and size * len(text) / len(sample) > most
