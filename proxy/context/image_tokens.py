"""What a picture costs in tokens, by each provider's published formula."""

import base64
import io
import math
import re
import struct

import imagesize

from tallygate.proxy.dialects.prompt import Image

_HEADER_CHARACTERS = 256 << 10
# Model, multiplier, most patches.
_PATCH_MODELS = (
    (r"gpt-5\.[4-9]|gpt-6", 1.2, 2500),
    (r"gpt-5\.[23]", 1.2, 6144),
    (r"gpt-5-mini", 1.2, 1536),
    (r"gpt-5-nano", 1.5, 1536),
    (r"gpt-4\.1-mini", 1.62, 6144),
    (r"gpt-4\.1-nano", 2.46, 1536),
    (r"o4-mini", 1.72, 1536),
)
# Model, base, per tile. gpt-4o-mini is billed 33 times this, but is not known to fill its window so.
_TILE_MODELS = ((r"gpt-5", 70, 140), (r"\bo[13]\b", 75, 150), (r"", 85, 170))


def image_tokens(image: Image, model: str) -> int:
    """A picture whose size cannot be seen counts as the smallest."""
    width, height = _dimensions(image.source)
    model = model.lower()
    if "claude" in model:
        return min(_cells(width, height, 28), 1568)
    for pattern, multiplier, most in _PATCH_MODELS:
        if re.search(pattern, model):
            return math.ceil(min(_cells(width, height, 32), 256 if image.detail == "low" else most) * multiplier)
    base, per_tile = next((base, tile) for pattern, base, tile in _TILE_MODELS if re.search(pattern, model))
    if image.detail == "low" or not width:
        return base
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return base + per_tile * _cells(round(width * scale), round(height * scale), 512)


def _cells(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _dimensions(source: str) -> tuple[int, int]:
    start = source.find(",", 0, 200) + 1
    head = source[start : start + _HEADER_CHARACTERS]
    try:
        data = base64.b64decode(head[: len(head) // 4 * 4] + "==")
        # Only the formats that providers take; imagesize would also parse SVG and TIFF.
        if not data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")):
            return 0, 0
        width, height = imagesize.get(io.BytesIO(data))
    except (ValueError, struct.error):
        return 0, 0
    return (int(width), int(height)) if width > 0 and height > 0 else (0, 0)
