"""Turning sessions into table rows: the one place where their text is counted and hashed."""

import json
from collections import defaultdict
from dataclasses import fields

import msgspec
import polars as pl
import xxhash

from ctxrot_pipeline.config import AUTO, CHARACTERS_PER_TOKEN, RunConfig
from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.core import tables
from ctxrot_pipeline.core.tables import Columns, Row, Tables, frame, is_among
from ctxrot_pipeline.llm.images import image_tokens
from ctxrot_pipeline.llm.tokens import TokenCounter, size_by_characters
from ctxrot_pipeline.policies.files import agents_not_replayed
from ctxrot_pipeline.stages.read.columns import ColumnBuffer
from ctxrot_pipeline.stages.read.scores.compared_text import native_calls, without_scaffolding
from ctxrot_pipeline.stages.read.signs.classifier import Classifiers, shipped
from ctxrot_pipeline.stages.read.signs.dialogue import MESSAGE_COLUMNS, STEP_COLUMNS, Dialogue
from ctxrot_pipeline.stages.read.signs.edits import Edits
from ctxrot_pipeline.stages.read.signs.messages import Signs, message_signs, summary_steps
from ctxrot_pipeline.stages.read.signs.structure import is_structured
from ctxrot_pipeline.stages.read.signs.titles import title_of
from ctxrot_pipeline.stages.read.signs.wording import Wording, opening
from ctxrot_pipeline.stages.read.standing_use import StandingUse
from ctxrot_pipeline.stages.read.stumbles.instructions import in_the_file, typed_instructions
from ctxrot_pipeline.stages.read.stumbles.model import as_cell
from ctxrot_pipeline.stages.read.stumbles.session import stumbles_by_call
from ctxrot_pipeline.stages.read.tool_calls.calls import Action, Interpreter
from ctxrot_pipeline.stages.read.tool_calls.files import Access
from ctxrot_pipeline.stages.read.tool_calls.scopes import PathScopes
from ctxrot_pipeline.stages.read.tool_calls.steps import (
    StepActions,
    UnderstoodCall,
    session_actions,
)
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session, Step, ToolCall, Usage
from ctxrot_pipeline.traces.standing import split_label

# Roughly what a row takes in memory, so that sessions without text also fill a buffer.
_ROW_BYTES = 200
_OF_A_STEP: Columns = {
    **{name: kind for name, kind in tables.STEPS.items() if name not in STEP_COLUMNS},
    "opening": pl.String,
}
_OF_A_MESSAGE = {
    name: kind for name, kind in tables.MESSAGES.items() if name not in MESSAGE_COLUMNS
}


class _Origin(msgspec.Struct):
    """The step that a message came from and, for a result, which of its calls."""

    step: int | None = None
    call: int | None = None
    # What that step emitted, or that call returned.
    text: str | None = None
    hash: int | None = None


_NO_ORIGIN = _Origin()


class RowBuffer:
    def __init__(self, config: RunConfig, classifiers: Classifiers | None = None) -> None:
        self.size = 0
        self._wording = Wording(config.phrases)
        self._classifiers = classifiers or shipped()
        self._dialogue = Dialogue(self._wording, self._classifiers)
        self._interpreter = Interpreter(config.tools, self._wording)
        self._least_briefing = config.thresholds.briefing_bytes
        self._replays, self._not_replayed = config.replay.enabled, agents_not_replayed(config)
        self._sessions = ColumnBuffer(tables.SESSIONS, Session)
        self._steps = ColumnBuffer(_OF_A_STEP, Step, Usage, StepActions)
        self._tool_calls = ColumnBuffer(tables.TOOL_CALLS, ToolCall, Action)
        self._messages = ColumnBuffer(_OF_A_MESSAGE, Message, Signs)
        self._accesses = ColumnBuffer(tables.FILE_ACCESSES, Access)
        # Each distinct text by its hash. Their tokens are counted together, at the end.
        self._texts: dict[int, str] = {}
        # The sessions whose texts are sized by their characters instead, and those sizes.
        self._may_size = config.tokenizer == AUTO
        self._sized_keys: list[str] = []
        self._sizes: dict[int, int] = {}
        self._is_sizing = False

    def add(self, session: Session, key: str) -> None:
        has_content = any(
            step.text or any(call.arguments or call.output for call in step.tool_calls)
            for step in session.steps
        )
        self._is_sizing = self._may_size and has_usage(session)
        if self._is_sizing:
            self._sized_keys.append(key)
        all_signs = list(message_signs(session, self._wording))
        title = title_of(session, all_signs)
        self._sessions.add(_session_row(session, key, has_content, title), session)
        actions = session_actions(session, self._interpreter, has_content)
        self._dialogue.add(session, all_signs, actions[1:])
        origins = self._add_steps(session, key, has_content, actions[1:])
        origins |= self._add_tool_calls(session, key, actions)
        self._add_messages(session, key, all_signs, origins)
        self.size += _ROW_BYTES * (1 + len(session.steps) + len(session.messages))

    def tables(self, counter: TokenCounter) -> Tables:
        """Empties the buffer, so that its texts are not held beside the tables."""
        counts = dict(zip(self._texts, counter.count(list(self._texts.values())), strict=True))
        sizes, is_sized = self._sizes, is_among(self._sized_keys)
        self._texts, self._sizes, self._sized_keys, self.size = {}, {}, [], 0

        def counted(rows: ColumnBuffer, column: str, by: str) -> pl.DataFrame:
            own = pl.when(is_sized).then(_looked_up(by, sizes)).otherwise(_looked_up(by, counts))
            return rows.frame().with_columns(own.fill_null(pl.col(column)).alias(column))

        dialogue, self._dialogue = self._dialogue, Dialogue(self._wording, self._classifiers)
        steps = dialogue.completed_steps(counted(self._steps, "text_tokens", "text_hash"))
        messages = dialogue.completed_messages(counted(self._messages, "tokens", "hash"))
        return Tables(
            self._sessions.frame(),
            steps.select(*tables.STEPS),
            counted(self._tool_calls, "output_tokens", "result_hash"),
            messages.select(*tables.MESSAGES),
            frame([], tables.PROBLEMS),
            self._accesses.frame(),
            frame([], tables.REUSES),
        )

    def _add_steps(
        self, session: Session, key: str, has_content: bool, actions: list[StepActions]
    ) -> dict[int, _Origin]:
        origins, summaries = {}, summary_steps(session)
        for number, (step, own) in enumerate(zip(session.steps, actions, strict=True), start=1):
            emitted = compared = prose = None
            if has_content and not step.failed and (step.text is not None or step.tool_calls):
                emitted, compared, prose = _texts_of(step, own, session.dspy)
                self.size += len(compared)
            origin = origins[id(step)] = _Origin(number, None, emitted, self._kept(emitted))
            location = step.location or session.location
            row = {
                "session_key": key,
                "step": number,
                "summarises": number in summaries,
                "passes": _passes(step) if step.usage.other_passes else None,
                "recorded_cost_usd": step.cost_usd,
                "text_tokens": None,
                "text_hash": origin.hash,
                "prose_characters": prose,
                "structured": is_structured(step.text) if step.text else False,
                "opening": opening(step.text) if step.text else None,
                "action_hash": _digest(own.spelling),
                "source_file": location.file,
                "source_line": location.line,
                "source_pointer": location.pointer,
                "text": compared if step.scored else None,
            }
            self._steps.add(row, step, step.usage, own)
        return origins

    def _add_tool_calls(
        self, session: Session, key: str, actions: list[StepActions]
    ) -> dict[int, _Origin]:
        origins = {}
        scopes = PathScopes(session, self._interpreter.tools.system_paths)
        stumbles = stumbles_by_call(session, actions[1:], self._interpreter.tools)
        edits: dict[str, Edits] = defaultdict(lambda: Edits(session))
        for step, own in enumerate(actions):
            thread = session.steps[step - 1].thread if step else MAIN_THREAD
            for number, known in enumerate(own.calls, start=1):
                call, action = known.call, known.action
                origin = _Origin(step or None, number, call.output, self._kept(call.output))
                origins[id(call)] = origin
                row = {
                    "session_key": key,
                    "step": origin.step,
                    "thread": thread,
                    "call": number,
                    "tool_name": call.name,
                    "output_tokens": call.recorded_output_tokens,
                    "output_characters": None if call.output is None else len(call.output),
                    "arguments_hash": _digest(known.arguments),
                    "result_hash": origin.hash,
                    "failure_hash": _digest(action.failure),
                    "undoes_step": _undone_step(known, step, edits[thread]),
                    "action_hash": _digest(known.spelling),
                    "stumbles": as_cell(stumbles.get(id(known), [])),
                    "stable_result_hash": origin.hash
                    if known.result is call.output
                    else _digest(known.result),
                }
                self._tool_calls.add(row, call, action)
                for access in action.accesses:
                    place = {"session_key": key, "step": origin.step, "thread": thread}
                    place["call"], place["scope"] = number, scopes.scope(access.path)
                    self._accesses.add(place, access)
        return origins

    def _add_messages(
        self, session: Session, key: str, all_signs: list[Signs], origins: dict[int, _Origin]
    ) -> None:
        answered: dict[int | None, int | None] = {}
        standing_use = StandingUse(session)
        # Only a policy's replay needs to know which texts a reply drew on.
        is_replayed = self._replays and session.agent not in self._not_replayed
        signed = zip(session.messages, all_signs, strict=True)
        for position, (message, signs) in enumerate(signed, start=1):
            text, call, recorded_tokens = message.text, message.result_of, None
            recorded_characters = call.recorded_output_characters if call else None
            origin = origins.get(id(message.reply or call), _NO_ORIGIN)
            if message.reply:
                text, recorded_tokens = origin.text, message.reply.usage.output_tokens
            elif call and text is None:
                text, recorded_tokens = call.output, call.recorded_output_tokens
            label = None
            if message.role == "system" and text:
                label, text = split_label(text)
            if message.role == "assistant" and not message.reply:
                # A recorded prompt holds its own copy of the reply before it.
                answered = answered or _previous_steps(session)
                if message.entered_step in answered:
                    origin = _Origin(answered[message.entered_step])
            piece = label.piece if label else signs.piece
            stumbles = typed_instructions(signs.words) if signs.words else []
            if piece == "memory files" and text:
                stumbles = in_the_file(text)
            row = {
                "session_key": key,
                "position": position,
                "stumbles": as_cell(stumbles),
                "source_line": message.line,
                "tokens": recorded_tokens,
                "characters": recorded_characters if text is None else len(text),
                "images": len(message.images),
                "hash": origin.hash if text is origin.text else self._kept(text),
                "call_id": call.call_id if call else None,
                "tool_name": call.name if call else None,
                "text": text if is_replayed else None,
                "piece": piece,
                "item": label.item if label else None,
                "used": standing_use.was_used(label, text or "") if label else None,
                "from_step": origin.step,
                "from_call": origin.call,
                "image_tokens": _image_tokens(message, session) if message.images else 0,
                "folded_hash": self._briefing_hash(text) if message.role == "user" else None,
            }
            self._messages.add(row, message, signs)

    def _briefing_hash(self, text: str | None) -> int | None:
        plain = " ".join((text or "").lower().split()).encode()
        return xxhash.xxh3_64_intdigest(plain) if len(plain) >= self._least_briefing else None

    def _kept(self, text: str | None) -> int | None:
        """Keeps the text until its tokens are counted, and returns its hash."""
        if text is None:
            return None
        digest = xxhash.xxh3_64_intdigest(text.encode())
        if digest not in (self._sizes if self._is_sizing else self._texts):
            self.size += len(text)
            if self._is_sizing:
                self._sizes[digest] = size_by_characters(text)
            else:
                self._texts[digest] = text
        return digest


def has_usage(session: Session) -> bool:
    """Whether the provider counted most of its calls."""
    calls = [step for step in session.steps if not step.failed]
    return 2 * sum(step.usage.context_tokens is not None for step in calls) >= len(calls)


def _looked_up(column: str, by_hash: dict[int, int]) -> pl.Expr:
    hashes = pl.Series(list(by_hash), dtype=pl.UInt64)
    counts = pl.Series(list(by_hash.values()), dtype=pl.Int64)
    return pl.col(column).replace_strict(hashes, counts, default=None, return_dtype=pl.Int64)


def _texts_of(step: Step, own: StepActions, dspy: bool) -> tuple[str, str, int]:
    """All that the model emitted, the same without scaffolding, and the length of its prose."""
    text = step.text or ""
    bare = without_scaffolding(text, dspy)
    if not own.calls:
        return text, bare, len(bare.strip())
    calls = native_calls(step, [each.arguments for each in own.calls])
    prose = len(bare.strip())
    for each in own.calls:
        prose -= len(each.arguments or "") if each.call.in_text else 0
    return "\n".join([text, *calls] if text else calls), "\n".join([bare, *calls]), max(prose, 0)


def _undone_step(known: UnderstoodCall, step: int, edits: Edits) -> int | None:
    action = known.action
    if not step or action.stopped_by:
        return None
    undone = None
    if (action.effect is Effect.WRITE or action.command) and not action.failed:
        file = action.accesses[0].path if len(action.accesses) == 1 else ""
        undone = edits.after_edit(step, file, action.command or known.call.arguments)
    if action.command:
        undone = edits.after_command(step, "" if action.failed else action.command) or undone
    return undone


def _previous_steps(session: Session) -> dict[int | None, int | None]:
    """For each step, the last one before it in its thread that did not fail."""
    previous: dict[int | None, int | None] = {}
    latest: dict[str, int] = {}
    for number, step in enumerate(session.steps, start=1):
        previous[number] = latest.get(step.thread)
        if not step.failed:
            latest[step.thread] = number
    return previous


def _image_tokens(message: Message, session: Session) -> int:
    reader = session.steps[(message.entered_step or 0) - 1] if session.steps else None
    model = (reader and reader.model) or session.model or ""
    return sum(image_tokens(*each[:3], model, bool(each.low_detail)) for each in message.images)


def _passes(step: Step) -> str:
    names = [each.name for each in fields(Usage) if each.name in tables.STEPS]
    return json.dumps(
        [
            {"model": each.model, **{name: getattr(each.usage, name) for name in names}}
            for each in step.usage.other_passes
        ]
    )


def _session_row(session: Session, key: str, has_content: bool, title: str | None) -> Row:
    return {
        "title": title,
        "session_key": key,
        "source_file": session.location.file,
        "source_line": session.location.line,
        "source_pointer": session.location.pointer,
        "tags": json.dumps(session.tags, sort_keys=True, ensure_ascii=False)
        if session.tags
        else None,
        "has_content": has_content,
        "progress_tokens": session.progress_bytes
        and session.progress_bytes // CHARACTERS_PER_TOKEN,
        "snapshot_tokens": session.snapshot_bytes
        and session.snapshot_bytes // CHARACTERS_PER_TOKEN,
        "parentless_tokens": session.parentless_characters // CHARACTERS_PER_TOKEN,
        "identity": session.piece.digest if session.piece else session.key,
        "piece": session.piece and msgspec.json.encode(session.piece).decode(),
        "rank": session.precedence[0],
        "generation": session.precedence[1],
    }


def _digest(text: str | None) -> int | None:
    return None if text is None else xxhash.xxh3_64_intdigest(text.encode())
