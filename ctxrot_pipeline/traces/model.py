"""The neutral model of a session, which every reader produces. None always means unknown."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

import xxhash

from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.inputs.pieces import Piece

_in_one_spelling = json.JSONEncoder(sort_keys=True, ensure_ascii=False, check_circular=False).encode

MAIN_THREAD = "main"
# A program may hold several conversations. The largest is its main thread, and the names of the
# others start with this.
CONVERSATION = "conversation "
# A side call is one that an agent makes beside its conversation. Each is a thread of its own,
# whose name starts with one of these.
SIDE_THREAD, SUMMARY_THREAD = "side call", "side call for a summary"
# A workflow starts sub-agents that it doesn't name. Its `started_thread` starts with this.
WORKFLOW = "workflow "
CLAUDE_CODE = "claude-code"

Purpose = Literal["run", "evaluation", "judge", "optimisation"]
Role = Literal["system", "user", "assistant", "tool"]


class Image(NamedTuple):
    """What isn't known is 0, as is the size of an image that is only linked."""

    base64_length: int = 0
    width: int = 0
    height: int = 0
    digest: int = 0
    low_detail: int = 0


Images = tuple[Image, ...]


@dataclass(slots=True)
class Usage:
    """A provider's counts for one call. `context_tokens` includes the cached ones."""

    context_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    # Parts of `cache_write_tokens` and of `output_tokens`.
    cache_write_1h_tokens: int | None = None
    reasoning_tokens: int | None = None
    # Such as batch, flex or fast, where it isn't the standard one.
    service_tier: str | None = None
    # Where the provider was told to run it, if that costs extra.
    region: str | None = None
    web_searches: int | None = None
    # Passes of the call beside the one whose context this is. `output_tokens` includes theirs.
    other_passes: tuple["Pass", ...] = ()


@dataclass(slots=True)
class Pass:
    """Something that a call ran on the server, such as a search, an advisor or a summary."""

    # None for the call's own.
    model: str | None
    usage: Usage
    compacts: bool = False


@dataclass(slots=True)
class ToolCall:
    name: str
    call_id: str | None = None
    arguments: Any = None
    output: str | None = None
    # The recorder's own counts, which stand in where it kept no output.
    recorded_output_tokens: int | None = None
    recorded_output_characters: int | None = field(default=None, kw_only=True)
    error: bool | None = None
    duration_ms: int | None = None
    # Set where the call was written inside the reply's text, or made by code in that text.
    in_text: bool = False
    # The sub-agent that this call started.
    started_thread: str | None = None
    source: Mapping[str, Any] = field(default_factory=dict)

    def arguments_text(self) -> str | None:
        """The arguments in one spelling, whatever their order and spacing in the source."""
        if self.arguments is None or isinstance(self.arguments, str):
            return self.arguments
        return _in_one_spelling(self.arguments)

    def as_text(self, arguments_text: str | None = None) -> str:
        """Give `arguments_text` if it has been worked out already."""
        if self.arguments in (None, "", {}):
            # Three words, so that repeating such a call shows in its 3-grams.
            return f"{self.name} (no arguments)"
        return f"{self.name} {arguments_text or self.arguments_text()}"


@dataclass(slots=True)
class Step:
    """One model call."""

    thread: str = MAIN_THREAD
    model: str | None = None
    timestamp: datetime | None = None
    text: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    # The agent's own guess from its own price table, used only where we have no price.
    fallback_cost_usd: float | None = None
    duration_ms: int | None = None
    failed: bool = False
    # Answered from the program's own cache, so no provider was called or paid.
    cache_hit: bool = False
    scored: bool = True
    # The agent could not make an action of the reply, and asked for another.
    malformed: bool = False
    after_compaction: bool = False
    after_rewind: bool = False
    # The trace replays a call that was made, and paid for, elsewhere.
    copied: bool = False
    # The trace has only the session's total, of which `usage` is this call's likely share.
    usage_is_shared: bool = False
    # Who served the model, where the trace says so apart from the model's name.
    provider: str | None = None
    provider_call_id: str | None = None
    # The id that a span around this call would have, where that span is not in this file.
    wrapper_id: str | None = None
    parent_step: int | None = None
    predictor: str | None = None
    # Set where `usage` comes from a client's totals, which include the sub-agents of this time.
    includes_sub_agents_since: datetime | None = None
    includes_sub_agents_until: datetime | None = None
    location: Location | None = None
    # The source's own fields, for an export to pass on.
    source: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_side_call(self) -> bool:
        return self.thread.startswith(SIDE_THREAD)


@dataclass(slots=True)
class Message:
    """Something that entered a thread's context.

    Its content is `text`, or else that of the reply or tool result that it carries.
    """

    role: Role
    thread: str = MAIN_THREAD
    text: str | None = None
    reply: Step | None = None
    result_of: ToolCall | None = None
    images: Images = ()
    # The first call that read it, and the first later one that no longer did.
    entered_step: int | None = None
    left_step: int | None = None
    # Whether a person typed it, where the producer marks that.
    typed: bool | None = None
    # Its line in a transcript.
    line: int | None = None


@dataclass(slots=True)
class Session:
    session_id: str
    format: str
    location: Location
    # Records with one key are forms of one session; the highest precedence is kept.
    key: str
    precedence: tuple[int, int] = (0, 0)
    records: int = 1
    agent: str | None = None
    agent_version: str | None = None
    model: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    success: bool | None = None
    terminal_state: str | None = None
    out_of_iterations: bool | None = None
    tags: dict[str, str] = field(default_factory=dict)
    score: float | None = None
    purpose: Purpose = "run"
    # Equal for runs on the same example.
    example: str | None = None
    project: str | None = None
    working_directory: str | None = None
    # The address of the repository that it worked in, and the branch of most of that work.
    remote: str | None = None
    branch: str | None = None
    # The name that its agent or its user gave it.
    title: str | None = None
    # Whether the format says when a context was compacted, and at what size that came by itself.
    marks_compactions: bool = False
    compacts_at: int | None = None
    keeps_images: bool = False
    # The trace holds only the start of long tool results.
    cuts_results: bool = False
    # Lines of a transcript that no model read. None in formats without such lines.
    progress_bytes: int | None = None
    snapshot_bytes: int | None = None
    # The text of lines whose parent line is missing.
    parentless_characters: int = 0
    # Set where the session may go on in other files.
    piece: Piece | None = None
    dspy: bool = False
    # What the calls cost together, where the source kept the sum but not its terms.
    recorded_total_usd: float | None = None
    steps: list[Step] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    # Tools that ran before any model call.
    early_tool_calls: list[ToolCall] = field(default_factory=list)
    # Gives each step's whole prompt, or None. A function, because prompts repeat each other.
    prompts: Callable[[], Iterable[Any]] | None = None


def by_arrival(session: Session) -> Iterator[tuple[tuple[int, int], Message]]:
    """Each message that was read, with its step and its place among that step's new messages."""
    seen: Counter[int] = Counter()
    for message in session.messages:
        if message.entered_step is not None:
            seen[message.entered_step] += 1
            yield (message.entered_step, seen[message.entered_step]), message


def is_conversation(thread: str) -> bool:
    """Whether it is one of the session's own, and no sub-agent's or side call."""
    return thread == MAIN_THREAD or thread.startswith(CONVERSATION)


def session_key(*parts: str) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(parts).encode())


def key_of_id(session_id: str) -> str:
    """In stores and in both JSONL formats, one id is one session."""
    return session_key("id", session_id)


def reply_text(step: Step) -> str:
    calls = (call.as_text() for call in step.tool_calls if not call.in_text)
    return "\n".join(filter(None, [step.text, *calls]))


def message_text(message: Message) -> str | None:
    if message.reply:
        return reply_text(message.reply)
    return message.result_of.output if message.result_of and message.text is None else message.text
