"""Putting secrets into every text of a trace, and reading all that an output folder shows."""

import base64
import gzip
import html
import json
import re
from contextlib import suppress

import polars as pl

from ctxrot_pipeline.core.unpacking import open_unpacked

# Every secret is made of this again and again, so that a piece of one is found too.
MARK = "Zq7Xv"
_PREFIXES = ("ghp_", "sk-proj-", "xoxb-", "glpat-", "hf_")
_FORMS = (
    *("DB_PASSWORD=§", "- name: DB_PASSWORD\n  value: §", "ENV API_KEY §", "sshpass -p § ssh db"),
    *("docker login -p §", "postgres://app:§@db/shop", "machine db login ann password §"),
    *("ALTER ROLE shop WITH PASSWORD '§';", "Authorization: Bearer §", "§@example.org"),
)
# With a secret in one of these, most readers reject the record, so only a few get one.
_STRUCTURE = re.compile(
    r"(?i)(?:role|type|kind|format|version|object|status|source|time(?:stamp)?(?:_\w+)?|_at|nano"
    r"|^key|^event|_order)$"
)
_PACKED = re.compile(r"H4sI[A-Za-z0-9+/=]+")


class Planter:
    """Equal texts get equal secrets, so that ids still lead to each other."""

    def __init__(self, dice, in_names=False):
        """With a secret in its name, a tool is no longer known to read files."""
        self._dice, self._in_names, self._planted = dice, in_names, {}

    def token(self):
        return self._dice.choice(_PREFIXES) + self._secret(5)

    def everywhere(self, value, key=""):
        if isinstance(value, dict):
            # This attribute is what makes a span a model call.
            if value.get("key") == "gen_ai.operation.name" and not self._in_names:
                return value
            planted = {name: self.everywhere(each, name) for name, each in value.items()}
            return planted | ({self.token(): self.token()} if self._dice.random() < 0.05 else {})
        if isinstance(value, list):
            return [self.everywhere(each, key) for each in value]
        if not isinstance(value, str) or self._spares(key):
            return value
        if value.startswith(("{", "[", '"')):
            with suppress(ValueError):
                return json.dumps(self.everywhere(json.loads(value), key))
        if value not in self._planted:
            self._planted[value] = self._within(value)
        return self._planted[value]

    def _spares(self, key):
        if _STRUCTURE.search(key):
            return not self._in_names or self._dice.random() > 0.02
        return not self._in_names and key in ("name", "tool_name", "tool", "model")

    def _within(self, text):
        if " " not in text:
            return f"{text}{'/' if '/' in text else '.'}{self.token()}"
        # Near the start, where excerpts show it, and often just where they are cut.
        at = self._dice.choice([0, self._dice.randrange(200)])
        return (
            f"{text[:at]}\n{self._dice.choice(_FORMS).replace('§', self._secret(2))}\n{text[at:]}"
        )

    def _secret(self, pieces):
        return "".join(f"{MARK}{self._dice.randrange(10, 99)}" for _ in range(pieces))


def records_in(path):
    with open_unpacked(path) as stream:
        data = stream.read()
    with suppress(ValueError):
        return [json.loads(data)]
    return [json.loads(line) for line in data.splitlines()]


def published_texts(folder):
    """By file, with its packed data apart. The hidden files are sent with the others."""
    texts = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_dir():
            continue
        if path.suffix == ".parquet":
            table = pl.read_parquet(path).select(pl.col(pl.String, pl.List(pl.String)))
            texts |= {f"{name} {each.name}": str(each.unique().to_list()) for each in table}
            continue
        text = path.read_text("utf-8")
        texts[name] = html.unescape(_PACKED.sub("", text))
        if packed := _PACKED.findall(text):
            unpacked = (gzip.decompress(base64.b64decode(each)).decode() for each in packed)
            texts[f"{name} packed"] = "\n".join(unpacked)
    return texts


def sightings(texts, pattern):
    """The first in each text, with what is around it."""
    found = {name: re.search(pattern, text, re.IGNORECASE) for name, text in texts.items()}
    return {
        name: match.string[max(match.start() - 60, 0) : match.end() + 30]
        for name, match in found.items()
        if match
    }
