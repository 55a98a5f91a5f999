"""Texts with made-up secrets in them. Nothing here knows the rules.

A file of forms has headings such as `== shell`, and under them forms. An empty line ends each, and
whatever comes before the first heading is a remark. A form is a text as an agent would see it, with
a gap in place of each secret:

    «password»      like Walnut!42xQ7b        «word», «words»    plain words, joined or apart
    «uuid»          in lower-case hex         «digits 9»         no secret: an account's number
    «text 32»       letters and digits        «lower 32»         the same in lower case
    «capitals 20»   base32                    «hex 40»           in lower case
    «base64 44»     with + and /              «url 43»           with - and _

A token's fixed prefix stands before its gap, as in `acme_«text 30»`.
"""

import json
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

_GAP = re.compile(r"«(\w+) ?(\d*)»")
_LETTERS_AND_DIGITS = string.ascii_letters + string.digits
_ALPHABETS = {
    "text": _LETTERS_AND_DIGITS,
    "base64": _LETTERS_AND_DIGITS + "+/",
    "url": _LETTERS_AND_DIGITS + "-_",
    "lower": string.ascii_lowercase + string.digits,
    "hex": "0123456789abcdef",
    "digits": string.digits,
    "capitals": string.ascii_uppercase + "234567",
}
_WORDS = ("walnut", "harbour", "lantern", "pebble", "saffron", "thistle", "marmot", "quiver")
# So much of a secret in one piece counts as a leak.
_TELLING = 6


@dataclass(frozen=True)
class Planted:
    kind: str
    form: str
    text: str
    secrets: tuple[str, ...]

    def shows_in(self, text: str) -> bool:
        return any(
            secret[start : start + _TELLING] in text
            for secret in self.secrets
            for start in range(len(secret) - _TELLING + 1)
        )

    def spellings(self) -> list[str]:
        """As it is, as an agent's file viewer shows it, and within JSON."""
        lines = enumerate(self.text.split("\n"), start=8)
        numbered = "\n".join(f"{number:6}\t{line}" for number, line in lines)
        return [self.text, numbered, json.dumps({"output": f"Done.\n{self.text}\n"})]


def planted(forms: Path, dice: Random) -> Iterator[Planted]:
    """One text for each form in the file."""
    kind = ""
    for form in forms.read_text("utf-8").strip().split("\n\n"):
        if form.startswith("== "):
            kind = form[3:]
        elif kind:
            gaps = _GAP.findall(form)
            values = [_value(sort, int(length or 0), dice) for sort, length in gaps]
            text = form
            for value in values:
                text = _GAP.sub(value, text, count=1)
            # The digits of an account or a bot are no secret.
            secrets = (word for value in values for word in value.split() if not word.isdigit())
            case = Planted(kind, form, text, tuple(secrets))
            if not case.shows_in(text):
                raise ValueError(f"This form has no secret that could be missed: {form!r}")
            yield case


def _value(sort: str, length: int, dice: Random) -> str:
    match sort:
        case "word":
            return "".join(dice.sample(_WORDS, 2))
        case "words":
            return " ".join(dice.sample(_WORDS, 3))
        case "password":
            word = dice.choice(_WORDS).capitalize()
            return f"{word}{dice.choice('!_.*-')}{dice.randrange(99)}{_value('text', 4, dice)}"
        case "uuid":
            return "-".join(_value("hex", each, dice) for each in (8, 4, 4, 4, 12))
    return "".join(dice.choices(_ALPHABETS[sort], k=length))
