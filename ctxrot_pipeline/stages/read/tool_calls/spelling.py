"""One spelling for a call's arguments, however the model happened to write them."""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from operator import or_
from typing import Any

import xxhash

from ctxrot_pipeline.config.tool_map import plain_name
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.stages.read.tool_calls.shell_syntax import Command, Pipeline

# Each value that isn't empty, by its place among the arguments.
Leaves = dict[str, str]

_LONGEST_PLACE = 200
_FLAG = re.compile(r"--?[A-Za-z][\w-]*(?:=.*)?", re.DOTALL)
_SHORT_FLAGS = re.compile(r"-[A-Za-z]{2,3}")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")

plain_key = lru_cache(maxsize=4096)(plain_name)


def leaves(arguments: dict[str, Any], exact: bool = False) -> Leaves:
    """`exact` keeps the white space of each value, as for text that is written to a file."""
    found: Leaves = {}
    waiting = list(arguments.items())
    while waiting:
        place, value = waiting.pop()
        if len(place) > _LONGEST_PLACE:
            place = xxhash.xxh3_64_hexdigest(place.encode())
        if isinstance(value, str) and value.startswith(("{", "[")) and "\n" not in value:
            value = parse_embedded(value)
        if isinstance(value, dict):
            waiting += [(f"{place}/{plain_key(key)}", each) for key, each in value.items()]
        elif not isinstance(value, list):
            if value is not None and (text := str(value) if exact else _scalar(str(value))):
                found[place] = text
        elif len(value) == 1:
            waiting.append((place, value[0]))
        else:
            waiting += [(f"{place}/{index}", each) for index, each in enumerate(value)]
    return found


def same_but_for_names(one: Leaves, other: Leaves) -> bool:
    """Whether two calls differ only in what they name their arguments, with none swapped."""
    if one.keys() == other.keys():
        return one == other
    if len(one) != len(other) or any(one[key] != other[key] for key in one.keys() & other.keys()):
        return False
    renamed = {other[key]: key for key in other.keys() - one.keys()}
    return Counter(one.values()) == Counter(other.values()) and all(
        _is_a_rename(key, renamed.get(one[key], ""), one[key]) for key in one.keys() - other.keys()
    )


def _is_a_rename(name: str, new_name: str, value: str) -> bool:
    """A number or a switch means what its name says, so `offset` is never `limit`."""
    speaks_for_itself = not value.lstrip("-").replace(".", "").isdigit() and value not in (
        "true",
        "false",
    )
    return speaks_for_itself or name in new_name or new_name in name


def command_spelling(pipelines: list[Pipeline]) -> str:
    """Spells a command so that quoting, spacing, comments and flag order don't matter."""
    return ";".join(["|".join(map(_command, pipeline)) for pipeline in pipelines])


def _scalar(text: str) -> str:
    # Indentation matters in code, so only a single line is folded.
    if "\n" in text.strip():
        return "\n".join(map(str.rstrip, text.strip("\n").splitlines()))
    text = " ".join(text.split())
    if text in ("True", "False"):
        return text.lower()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text.removeprefix("./")


def _flags_have_values(words: list[str], are_flags: list[bool]) -> bool:
    """In `-i a -o b` each flag has a value; in `-r -n pattern` the last word is an operand."""
    pairs = pairwise(map(or_, are_flags, map(str.isdigit, words)))
    return list(pairs).count((True, False)) > 1


def _command(command: Command) -> str:
    # A wait that backs off is still the same wait.
    if command.words[:1] == ["sleep"]:
        return "sleep"
    flags: list[str] = []
    others: list[str] = []
    follows_flag = False
    are_flags = [word[:1] == "-" and bool(_FLAG.fullmatch(word)) for word in command.words]
    have_values = any(are_flags) and _flags_have_values(command.words, are_flags)
    for word, is_flag in zip(command.words, are_flags, strict=True):
        if follows_flag and (word.isdigit() or (have_values and not is_flag)):
            flags[-1] += f"={word}"
        elif not is_flag:
            others.append(word.removeprefix("./"))
        elif _SHORT_FLAGS.fullmatch(word):
            flags += (f"-{letter}" for letter in word[1:])
        else:
            flags.append(word)
        follows_flag = is_flag
    redirections = map("".join, command.redirections)
    return "\0".join([*others, *sorted(flags), *redirections, *command.here_documents])
