"""Splitting a shell command into pipelines of simple commands. Nothing is run or expanded."""

import re

import msgspec

_TOKEN = re.compile(
    r"""
    (?:[^\S\n]|\\\n)*+ (?:
      \#[^\n]*+
    | (?P<heredoc><<(?!<)-?[^\S\n]*+['"\\]?(?P<delimiter>[\w.-]++)['"]?)
    | (?P<duplicate>\d?>&[\d-])
    | (?P<redirect>&>>?|\d?>>?|<<<|<)
    | (?P<end>&&|\|\||[;&\n()])
    | (?P<pipe>\|&?)
    | (?P<word>(?:[^\s'"\\|&;<>()]++|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|\\.?)++)
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"\\]++|\\.)*+)"?|\\(.)""", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r"""\\(["\\$`])""")


class Command(msgspec.Struct):
    words: list[str] = msgspec.field(default_factory=list)
    # Each operator with its file.
    redirections: list[tuple[str, str]] = msgspec.field(default_factory=list)
    here_documents: list[str] = msgspec.field(default_factory=list)


Pipeline = list[Command]


def parse(text: str) -> list[Pipeline]:
    """Any text parses: a quote or here-document that is never closed runs to the end."""
    pipelines: list[Pipeline] = [[Command()]]
    awaited: list[tuple[Command, str]] = []
    operator, position = None, 0
    while token := _TOKEN.match(text, position):
        position, kind, command = token.end(), token.lastgroup, pipelines[-1][-1]
        if kind == "word" and operator:
            command.redirections.append((operator, _unquoted(token[kind])))
            operator = None
        elif kind == "word":
            command.words.append(_unquoted(token[kind]))
        elif kind == "redirect":
            operator = token[kind]
        elif kind == "heredoc":
            awaited.append((command, token["delimiter"]))
        elif kind == "pipe":
            pipelines[-1].append(Command())
        elif kind == "end":
            if token[kind] == "\n":
                for owner, delimiter in awaited:
                    body, position = _here_document(text, position, delimiter)
                    owner.here_documents.append(body)
                awaited.clear()
            pipelines.append([Command()])
    filled = ([c for c in pipeline if c.words or c.redirections] for pipeline in pipelines)
    return [pipeline for pipeline in filled if pipeline]


def _unquoted(word: str) -> str:
    if "'" not in word and '"' not in word and "\\" not in word:
        return word
    if "\\" not in word and word[0] in "'\"" and word.find(word[0], 1) == len(word) - 1:
        return word[1:-1]
    return _QUOTED.sub(lambda m: m[1] or m[3] or _ESCAPED_IN_QUOTES.sub(r"\1", m[2] or ""), word)


def _here_document(text: str, start: int, delimiter: str) -> tuple[str, int]:
    """Its body, and where the command goes on."""
    position = start
    while (found := text.find(delimiter, position)) >= 0:
        line_start = text.rfind("\n", 0, found) + 1
        line_end = text.find("\n", found) + 1 or len(text)
        if text[line_start:line_end].strip() == delimiter:
            return text[start:line_start], line_end
        position = line_end
    return text[start:], len(text)
