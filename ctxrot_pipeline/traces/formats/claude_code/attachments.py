"""What Claude Code attaches to a conversation: its standing context, and its reminders."""

import re
from collections import defaultdict

from ctxrot_pipeline.traces import standing
from ctxrot_pipeline.traces.formats.claude_code.authors import was_typed
from ctxrot_pipeline.traces.formats.claude_code.queue import PromptQueue
from ctxrot_pipeline.traces.model import Message
from ctxrot_pipeline.traces.parsing.chat_content import parse_content
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.standing import Label, definition_text

# Each of these changes a list: the keys of the added names, of their texts and of the removed
# names, and the label of one entry.
_CHANGES = {
    "deferred_tools_delta": ("addedNames", "addedLines", "removedNames", standing.tool_label),
    "mcp_instructions_delta": ("addedNames", "addedBlocks", "removedNames", standing.server_label),
    "agent_listing_delta": (
        *("addedTypes", "addedLines", "removedTypes"),
        lambda name: Label(standing.SUB_AGENTS, name),
    ),
}
_ENVIRONMENT = ("environment", "model", "date", "session_context")
_SKILL_START = re.compile(r"^(?=- \S+(?::\s|$))", re.MULTILINE)
_SKILL_NAME = re.compile(r"- (\S+?):?(?:\s|$)")


class Attachments:
    def __init__(self, history: History, queue: PromptQueue) -> None:
        self._history, self._queue = history, queue
        # By thread: what a compaction removes, though its role is the system's.
        self._passing: dict[str, list[Message]] = defaultdict(list)
        self._tools: dict[str, set[str]] = {}

    def add(self, line: Fields, thread: str) -> None:
        attachment = line.child("attachment")
        kind = attachment.text("type")
        if kind == "queued_command":
            # What the user types while a tool runs reaches the model in this form alone.
            queued = parse_content("user", attachment, "prompt")
            self._queue.note_logged(queued.text)
            self._history.add_prompt(queued, line, thread, was_typed(attachment))
        elif kind == "prompt_snapshot":
            self._set_prompt(attachment, thread)
        elif kind in _CHANGES:
            self._change_list(attachment, kind, thread)
        elif kind == "skill_listing":
            self._add_skills(attachment, thread)
        elif kind == "instructions":
            for file in attachment.children("files"):
                self._set_memory(file.text("path"), file.text("content"), thread)
        elif kind == "nested_memory":
            content = attachment.raw("content")
            text = str(first_of(content, "content") or content or "")
            self._pass(thread, self._set_memory(attachment.text("path"), text, thread))
        elif text := _rendered(line):
            if kind in _ENVIRONMENT:
                self._set(thread, kind, Label(standing.ENVIRONMENT), text)
            else:
                labelled = standing.labelled(Label(standing.REMINDERS), text)
                self._pass(thread, self._history.add_text("system", labelled, thread))
        elif line.raw("renderedRole"):
            warn_of_unknown_record(attachment, kind, is_sent=True)

    def compact(self, thread: str) -> None:
        self._history.remove(self._passing.pop(thread, []))

    def _pass(self, thread: str, message: Message | None) -> None:
        if message:
            self._passing[thread].append(message)

    def _set(self, thread: str, name: str, label: Label, text: str | None) -> Message | None:
        return self._history.set_standing(thread, name, label, text)

    def _set_memory(self, path: str | None, text: str | None, thread: str) -> Message | None:
        return self._set(thread, f"memory {path}", Label(standing.MEMORY, path), text)

    def _add_skills(self, listing: Fields, thread: str) -> None:
        entries = list(filter(None, _SKILL_START.split(listing.text("content") or "")))
        names: list[str | None] = [*_strings(listing, "names")]
        if len(names) != len(entries):
            names = [found[1] if found else None for found in map(_SKILL_NAME.match, entries)]
        for name, entry in zip(names, entries, strict=True):
            self._set(thread, f"skill {name}", Label(standing.SKILLS, name), entry.rstrip())

    def _change_list(self, change: Fields, kind: str, thread: str) -> None:
        *keys, label_of = _CHANGES[kind]
        added, texts, removed = (_strings(change, key) for key in keys)
        for name in removed:
            self._set(thread, f"{kind} {name}", label_of(name), None)
        if len(added) != len(texts):
            label = Label(label_of("").piece)
            self._set(thread, f"{kind} {added}", label, "\n".join(texts))
            return
        for name, text in zip(added, texts, strict=True):
            self._set(thread, f"{kind} {name}", label_of(name), text)

    def _set_prompt(self, snapshot: Fields, thread: str) -> None:
        """Tools are written down only after the first call that was sent them, and its prompt."""
        text = "\n\n".join(_strings(snapshot, "systemPrompt"))
        prompt = self._set(thread, "prompt", Label(standing.SYSTEM_PROMPT), text)
        if snapshot.raw("tools") is None:
            return
        before = self._tools.get(thread)
        sent = {
            tool.name("name") or "": tool.raw("schema") or tool.value
            for tool in snapshot.children("tools")
            if not first_of(tool.raw("schema"), "defer_loading")
        }
        self._tools[thread] = set(sent)
        for name in (before or set()) - sent.keys():
            self._set(thread, f"tool {name}", standing.tool_label(name), None)
        definitions = [
            self._set(thread, f"tool {name}", standing.tool_label(name), definition_text(schema))
            for name, schema in sent.items()
        ]
        if before is None and prompt:
            self._history.backdate(list(filter(None, definitions)), prompt)


def _strings(holder: Fields, key: str) -> list[str]:
    value = holder.raw(key)
    return list(map(str, value)) if isinstance(value, list) else []


def _rendered(line: Fields) -> str:
    """Newer versions write down the text that the model was given for an attachment."""
    blocks = line.quietly(line.raw("rendered")).elements()
    return "\n".join(filter(None, (parse_content("user", block).text for block in blocks)))
