"""Model families. A judge tends to favour answers from its own."""

import re

_FAMILIES = {
    "GPT": r"gpt|(^|/)o[134](-|$)|davinci",
    "Claude": "claude",
    "Gemini": "gemini|gemma",
    "DeepSeek": "deepseek",
    "Qwen": "qwen|qwq",
    "Llama": "llama",
    "Mistral": "m[ia]\\w*stral|mixtral|codestral|pixtral",
    "GLM": "glm",
    "Kimi": "kimi|moonshot",
    "Grok": "grok",
}


def kinship_warning(judge: str | None, model: str | None) -> str | None:
    if not judge or not model:
        return None
    if _family(judge) != _family(model):
        return None
    return f"the judge {judge} is of the same model family as {model}, and may favour its answers; prefer another"


def _family(model: str) -> str:
    """A model of no known family is a family of its own."""
    name = model.lower()
    for family, pattern in _FAMILIES.items():
        if re.search(pattern, name):
            return family
    return name
