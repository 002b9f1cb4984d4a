"""Notices a prompt that the server cut without a word, as Ollama does."""

from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.proxy.context.prompt_size import visible_text
from tallygate.proxy.upstream.attempt import Attempt

_PROVIDERS_THAT_CUT = (None, LOCAL_PROVIDER, "openrouter")
# Tokenizers put four to seven bytes of letters in a token. At ten, half of the prompt or more is missing.
_MOST_BYTES_IN_A_TOKEN = 10
_SMALLEST_BYTES = 4000
_SAMPLED_CHARACTERS = 200
# A Chinese character is three bytes, and as dense as four and a half letters.
_WEIGHT_OF_CHINESE = 1.5
_FIRST_CHINESE_CHARACTER = "\u3400"


def looks_truncated(attempt: Attempt, prompt_tokens: int) -> bool:
    request = attempt.request
    provider = attempt.upstream.provider if attempt.upstream else None
    if provider not in _PROVIDERS_THAT_CUT or not request.dialect.generates:
        return False
    most = max(_SMALLEST_BYTES, prompt_tokens * _MOST_BYTES_IN_A_TOKEN)
    if len(request.body.raw) * _WEIGHT_OF_CHINESE <= most:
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
