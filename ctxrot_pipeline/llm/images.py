"""What an image costs in tokens, by the rule that each provider's vision guide gives."""

import math
import re

# For an image whose size is unknown.
_BASE64_PER_TOKEN = 750
# OpenAI's models that count patches of 32 pixels, each with its multiplier.
_BY_PATCHES = {
    re.compile(r"(4\.1|5[.\d]{0,8})-mini"): 1.62,
    re.compile("-nano"): 2.46,
    re.compile("o4-mini"): 1.72,
    re.compile(r"gpt-(5\.[2-9]|6)"): 1.2,
}
# Those that count tiles of 512 pixels: tokens for the image, and for each tile.
_BY_TILES = {
    re.compile("4o-mini"): (2833, 5667),
    re.compile("gpt-5"): (70, 140),
    re.compile(r"\bo[13]\b"): (75, 150),
    re.compile("gpt-"): (85, 170),
}
_LARGE_CLAUDE = re.compile(r"opus-4[-.][7-9]|(opus|sonnet|haiku|fable)-[5-9]\b")


def image_tokens(
    base64_length: int, width: int, height: int, model: str, is_low_detail: bool = False
) -> int:
    """A model that we don't know is taken to count as Claude does."""
    if not width or not height:
        return base64_length // _BASE64_PER_TOKEN
    model = model.lower()
    if "gemini" in model:
        return _of_gemini(width, height, model)
    for pattern, multiplier in _BY_PATCHES.items():
        if pattern.search(model):
            return math.ceil(min(_tiles(width, height, 32), 1536) * multiplier)
    for pattern, (base, each) in _BY_TILES.items():
        if pattern.search(model):
            scale = min(1, 2048 / max(width, height), 768 / min(width, height))
            tiles = _tiles(round(width * scale), round(height * scale), 512)
            return base + each * (0 if is_low_detail else tiles)
    longest, most = (2576, 4784) if _LARGE_CLAUDE.search(model) else (1568, 1600)
    scale = min(1, longest / max(width, height))
    return min(math.ceil(width * height * scale**2 / 750), most)


def _of_gemini(width: int, height: int, model: str) -> int:
    if not re.search(r"gemini-[12]\b", model):
        return 1120
    if max(width, height) <= 384:
        return 258
    return 258 * _tiles(width, height, min(max(int(min(width, height) / 1.5), 256), 768))


def _tiles(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)
