"""Notices a prompt that the server cut without a word, as Ollama does."""

from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.proxy.context.prompt_size import visible_text
from tallygate.proxy.exchange import Exchange

_PROVIDERS_THAT_CUT = (None, LOCAL_PROVIDER, "openrouter")
# Tokenizers put four to seven bytes of letters in a token. At ten, half of the prompt or more is missing.
_MOST_BYTES_IN_A_TOKEN = 10
_SMALLEST_BYTES = 4000
_SAMPLED_CHARACTERS = 200


def looks_truncated(exchange: Exchange) -> bool:
    call = exchange.call
    most = max(_SMALLEST_BYTES, (call.prompt_tokens or 0) * _MOST_BYTES_IN_A_TOKEN)
    if (
        len(exchange.raw_body) * 3 <= most * 2
        or call.provider not in _PROVIDERS_THAT_CUT
        or not exchange.dialect.generates
    ):
        return False
    text = "".join(map(visible_text, exchange.prompt.messages()))
    # A thin sample gives the share of letters. Runs of spaces or dashes take next to no tokens.
    sample = text[:: len(text) // _SAMPLED_CHARACTERS | 1]
    letters = "".join(filter(str.isalnum, sample))
    # A Chinese character is three bytes, and as dense as four and a half letters.
    size = len(letters.encode()) + 1.5 * sum(map("\u3400".__le__, letters))
    return bool(sample) and size * len(text) / len(sample) > most
