"""Instructions in English that a person typed, and what an instruction file already says."""

import re
from functools import lru_cache

from ctxrot_pipeline.stages.read.stumbles.model import Cause, Stumble

# A longer turn is a brief or a pasted text, which repeats without anyone typing it.
_LONGEST_TURN = 600
_MOST_WORDS, _STEM_LETTERS = 16, 5
_CLAUSE_END = re.compile(r"[.,;!?](?:\s|$)|\n")
# These say how to work. "Commit and push" only says what to do next.
_MANNER = re.compile(
    r"\b(?:always|never|don'?t|do not|make sure|remember to|be sure|avoid|instead of|rather than"
    r"|^(?:please )?(?:use|keep|follow|stop)|split|separate|meaningful|logical|atomic|sensible)\b"
)
# Questions, and what people say of themselves or of the code.
_NO_INSTRUCTION = re.compile(
    r"^(?:(?:but|and|so) )?(?:why|what|how|which|is|are|does|did|should|if|it|this|that|there)\b"
    r"|\b(?:i|we|they) (?:\w{1,10} )?(?:don'?t|do not|never|always)\b|don'?t (?:we|you|worry)\b"
)
_COURTESY = re.compile(r"(?i)^(?:(?:can|could|would) you |please |also |and )+| (?:please|pls)$")
_WORD = re.compile(r"[^\W\d_]++(?:'\w++)?")
_FILLER = re.compile(
    r"an?|the|this|that|these|those|its?|them|all|any|some|y?our|my|me|you|we|i|to|of|in|into|on"
    r"|for|with|and|or|as|at|by|is|are|be|please|pls|ok|okay|now|also|just|then|can|could|would"
    r"|let'?s|make|sure|remember|do|so|up|yet|but|when"
)
_NEGATION = re.compile(r"\b(?:don'?t|do not|never|avoid)\b", re.IGNORECASE)
# A code span, a rule's code, or the subject of our one line that has no span.
_SPAN = re.compile(r"`([^`\n]{1,100})`|\b(MD\d{3}|TS\d{4,5}|[A-Z]{1,4}\d{3}|project's formatter)\b")
_SENTENCE_END = re.compile(r"(?<=[\w`)][.;!])\s")
# A list's marker, and the number that a reading tool puts before each line.
_MARGIN = re.compile(r"^\s*+(?:\d++[→\t])?[\s*>$-]*+")
_MOST_SPANS, _LONGEST_SPAN = 500, 100


def typed_instructions(turn: str) -> list[Stumble]:
    """Each has its words' stems as its key, so that near wordings can be brought together."""
    if len(turn) > _LONGEST_TURN:
        return []
    found = []
    for clause in map(str.strip, _CLAUSE_END.split(turn)):
        plain = _NEGATION.sub("never", clause.lower())
        if not _MANNER.search(plain) or _NO_INSTRUCTION.search(clause.lower()):
            continue
        words = _WORD.findall(plain)
        stems = sorted({word[:_STEM_LETTERS] for word in words if not _FILLER.fullmatch(word)})
        if len(stems) >= 2 and len(words) <= _MOST_WORDS:
            subject = _COURTESY.sub("", clause).replace("`", "")
            found.append(Stumble(Cause.INSTRUCTION, " ".join(stems), subject, clause))
    return found


def stances(text: str) -> list[str]:
    """Each code span and fenced command, with whether the text is for it or against it."""
    found, is_fenced = [], False
    for line in _lines(text):
        if line.startswith("```"):
            is_fenced = not is_fenced
        elif is_fenced:
            found.append(f"for {line[:_LONGEST_SPAN]}")
        else:
            for sentence in _SENTENCE_END.split(line):
                negation = _NEGATION.search(sentence)
                for span in _SPAN.finditer(sentence):
                    is_against = negation and negation.start() < span.start()
                    found.append(f"{'against' if is_against else 'for'} {span[1] or span[2]}")
    return list(dict.fromkeys(found))


def sayings(text: str) -> list[str]:
    """The stems of each instruction in plain words."""
    lines = (line for line in _lines(text) if _MANNER.search(line.lower()))
    return [f"says {each.key}" for line in lines for each in typed_instructions(line)]


def is_prohibition(instruction: str) -> bool:
    return bool(_NEGATION.search(instruction))


def _lines(text: str) -> list[str]:
    return list(filter(None, (_MARGIN.sub("", line).rstrip() for line in text.split("\n"))))


@lru_cache(maxsize=16)
def in_the_file(text: str) -> list[Stumble]:
    keys = stances(text)[:_MOST_SPANS] + sayings(text)[:_MOST_SPANS]
    return [Stumble(Cause.IN_THE_FILE, each) for each in keys]
