"""Each turn that a person typed, with what came before and after it."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.stages.read.signs.failures import error_lines, failure_signature, plain_line
from ctxrot_pipeline.stages.read.signs.messages import Signs
from ctxrot_pipeline.stages.read.tool_calls.steps import StepActions
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session, Step

_TURNS_REMEMBERED = 6
_SHORTEST_PASTED_LINE, _MARKS_OF_OUTPUT = 30, 4
_CHARACTERS_READ = 12_000
_SHELL_PROMPTS = ("$ ", "> ", "\u276f ", "% ", "{", "}")


@dataclass(slots=True)
class Turn:
    # Among the session's messages, from 0.
    position: int
    words: str
    # The words without what was pasted from a terminal or a log.
    prose: str
    # The reply with which the agent had handed back, and the first words of its answer.
    reply: str = ""
    answer: str = ""
    answer_step: int | None = None
    # Whether the agent had done anything yet, and whether it had edited since the last turn.
    follows_work: bool = False
    follows_edit: bool = False
    # The user had interrupted the agent, or refused a call.
    stops: bool = False
    # Whether it pastes output, and what failed in that.
    pastes: bool = False
    failure: str | None = None
    # It has the output, or the very words, of an earlier turn that the agent had worked on.
    repeats_symptom: bool = False
    repeats_words: bool = False


class _Symptoms:
    """The words and the pasted lines of the latest turns."""

    def __init__(self) -> None:
        self._worked_on: deque[tuple[str, set[str]]] = deque(maxlen=_TURNS_REMEMBERED)
        self._waiting: list[tuple[str, set[str]]] = []

    def note_work(self) -> None:
        self._worked_on += self._waiting
        self._waiting.clear()

    def read(self, position: int, words: str) -> Turn:
        """A turn with all that its own words show."""
        prose, pasted = _taken_apart(words)
        errors = set(error_lines(words))
        shared = [(errors | pasted) & lines for _, lines in self._worked_on]
        self._waiting.append((words, errors | pasted))
        return Turn(
            position,
            words,
            prose,
            pastes=bool(errors or pasted),
            repeats_symptom=any(each & errors or len(each) >= 2 for each in shared),
            repeats_words=bool(words) and any(words == each for each, _ in self._worked_on),
        )


def turns_of(
    session: Session, signs: Sequence[Signs], actions: Sequence[StepActions]
) -> Iterator[Turn]:
    """`actions` has an item for each step."""
    typed = [(position, own.words) for position, own in enumerate(signs) if own.words is not None]
    end = len(session.steps) + 1
    readers = [session.messages[position].entered_step or end for position, _ in typed]
    if readers == [1]:
        # Most sessions have just their task, in which there is nothing to read.
        yield Turn(*typed[0], prose="")
        return
    main = [
        (number, step, own)
        for number, (step, own) in enumerate(zip(session.steps, actions, strict=True), start=1)
        if step.thread == MAIN_THREAD and not step.failed
    ]
    symptoms, done, last_position = _Symptoms(), 0, 0
    for (position, words), (reader, next_reader) in zip(
        typed, pairwise([*readers, end]), strict=True
    ):
        start, done = done, max(done, bisect_left(main, reader, key=itemgetter(0)))
        since = [own for _, _, own in main[start:done]]
        calls = (call.action for own in since for call in own.calls)
        follows_edit = any(call.effect is Effect.WRITE and not call.failed for call in calls)
        follows_work = done > 0 and not _replaces(
            session.messages[position], session.messages[last_position], session
        )
        if not follows_work:
            symptoms = _Symptoms()
        elif follows_edit or any(not own.acts for own in since):
            symptoms.note_work()
        turn = symptoms.read(position, words)
        if follows_work:
            turn.follows_work, turn.follows_edit = True, follows_edit
            turn.reply = (main[done - 1][1].text or "") if since and not since[-1].acts else ""
            turn.answer_step, turn.answer = _first_words(main, done, next_reader)
            turn.failure = failure_signature(words)
            turn.stops = any(own.interrupts for own in signs[last_position:position]) or any(
                call.action.stopped_by == "user" for own in since[-1:] for call in own.calls
            )
        yield turn
        last_position = position


def _replaces(message: Message, previous: Message, session: Session) -> bool:
    """A program that runs one prompt over many inputs puts each in the place of the last."""
    if not (message.entered_step and previous.left_step == message.entered_step):
        return False
    step = session.steps[message.entered_step - 1]
    return not (step.after_compaction or step.after_rewind)


def _first_words(
    main: Sequence[tuple[int, Step, StepActions]], start: int, end_step: int
) -> tuple[int | None, str]:
    """An answer may begin with calls that have no words."""
    for place in range(start, len(main)):
        number, step, _ = main[place]
        if number >= end_step:
            break
        if step.text and not step.text.isspace():
            return number, step.text
    return None, ""


def _taken_apart(words: str) -> tuple[str, set[str]]:
    """The prose, and the lines of a terminal or a log, which have more marks than prose has."""
    half = _CHARACTERS_READ // 2
    ends = words if len(words) <= _CHARACTERS_READ else f"{words[:half]}\n{words[-half:]}"
    prose: list[str] = []
    pasted = set()
    for line in ends.splitlines():
        plain = plain_line(line)
        # People often write their remark and paste on the same line.
        if plain and not (prose and _is_output(plain)):
            prose.append(line.strip())
        if len(plain) >= _SHORTEST_PASTED_LINE and _marks(plain) >= _MARKS_OF_OUTPUT:
            pasted.add(plain)
    return "\n".join(prose), pasted


def without_output(prose: str) -> str:
    lines = prose.splitlines()
    return "\n".join(x for x in lines if not (_is_output(plain_line(x)) or error_lines(x)))


def _is_output(plain: str) -> bool:
    is_dense = _marks(plain) >= max(_MARKS_OF_OUTPUT, plain.count(" ") + 1)
    # Chinese and Japanese have no spaces, so any file name would outweigh a line of them.
    return (is_dense and plain.isascii()) or plain.startswith(_SHELL_PROMPTS)


def _marks(plain: str) -> int:
    return sum(map(plain.count, "0/:=_["))
