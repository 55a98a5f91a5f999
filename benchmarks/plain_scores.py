"""The baseline: the three repetition scores of mini-swe-agent runs, written the obvious way."""

import gzip
import json
import sys
from pathlib import Path

from rapidfuzz import fuzz


def score(path: Path) -> list[tuple[float, float, float]]:
    data = path.read_bytes()
    messages = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)["messages"]
    texts = [" ".join(m["content"].split()) for m in messages if m["role"] == "assistant"]
    words = [text.lower().split() for text in texts]
    grams = [set(zip(each, each[1:], each[2:], strict=False)) for each in words]
    scores = []
    for index, own in enumerate(grams[1:], start=1):
        overlaps = [len(own & other) / max(len(own | other), 1) for other in grams[:index]]
        similarity = fuzz.ratio(texts[index], texts[index - 1]) / 100
        scores.append((overlaps[-1], similarity, max(overlaps)))
    return scores


if __name__ == "__main__":
    print(sum(len(score(path)) for path in Path(sys.argv[1]).rglob("*.traj.json*")), "steps")
