"""The context manager for any agent loop on chat messages, Anthropic's or Responses items."""

import asyncio
import inspect
import os
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.plugins import blamed
from ctxrot_pipeline.live import forms, reasoning
from ctxrot_pipeline.live.conversation import Actions, Conversation, logger
from ctxrot_pipeline.live.overflow import ContextFullError, is_context_overflow, is_stale_thinking
from ctxrot_pipeline.live.saved_state import savable
from ctxrot_pipeline.live.savings import Savings
from ctxrot_pipeline.live.summaries import SummaryRequest, addressed
from ctxrot_pipeline.live.texts import MessageDict
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.files import YAML_SUFFIXES, load_policy, written_summary_key
from ctxrot_pipeline.policies.hooks import ModuleAction
from ctxrot_pipeline.policies.registry import build, settings_for

Result = TypeVar("Result")
Summarizer = Callable[[SummaryRequest], str | Awaitable[str] | None]
Tools = Sequence[Any] | None

_CONVERSATIONS_KEPT = 256
_FORMS = (None, "chat", "anthropic", "responses")


class ContextManager:
    """Applies a context policy to the messages of each call. See docs/live.md.

    Args:
        policy: A policy or its name, a TOML file with a `[policy]` table, or Digitorn's YAML.
        model: The agent's model, whose listed window applies unless `context_window` is set.
        agent: Picks that agent's own settings from the file.
        summarize: Answers a `SummaryRequest` with text. It may be async.
        actions: The functions of `module_action` hooks, by `"module.action"`.
        is_overflow: Tells whether an error means that the prompt was too long.
        message_form: The form of the messages, where they don't show it.
        settings: The policy's settings, above the file's.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy,
        *,
        model: str | None = None,
        agent: str | None = None,
        summarize: Summarizer | None = None,
        actions: Actions | None = None,
        is_overflow: Callable[[Exception], bool] = is_context_overflow,
        message_form: Literal["chat", "anthropic", "responses"] | None = None,
        **settings: Any,
    ) -> None:
        self.policy, self.summary_key = _policy(policy, agent, settings)
        self.model, self._form = model or self.policy.model, message_form
        self.window = self.policy.window(None) or _listed_window(self.model)
        self._summarize, self._actions, self._is_overflow = summarize, actions or {}, is_overflow
        self._conversations: list[Conversation] = []
        self._tally: Counter[str] = Counter()
        self._lock = threading.Lock()
        if message_form not in _FORMS:
            raise UsageError("message_form must be chat, anthropic or responses.")
        if self.policy.needs_window() and not self.window:
            raise UsageError("This policy needs a window: give context_window, or a listed model.")
        if self.policy.needs_summaries() and summarize is None:
            raise UsageError("This policy needs summarize, a function that calls a model.")
        if self.policy.results_as_user is True:
            logger.warning(
                "results_as_user = true can't tell results from the user's own words, so every "
                "user message is kept. Set it to a pattern that each result begins with, or mark "
                "each result with as_result()."
            )
        if any(map(inspect.iscoroutinefunction, self._actions.values())):
            raise UsageError("The functions in actions can't be async.")
        for hook in getattr(self.policy, "hooks", ()):
            action = hook.action
            if (
                isinstance(action, ModuleAction)
                and f"{action.module}.{action.action}" not in self._actions
            ):
                raise UsageError(
                    f"The hook {hook.id} needs actions['{action.module}.{action.action}']."
                )

    @property
    def savings(self) -> Savings:
        """What it has cut and saved so far, over all its conversations."""
        with self._lock:
            return Savings(**self._tally)

    def manage(self, messages: Iterable[Any], tools: Tools = None) -> list[MessageDict]:
        """The messages to send. Give it the whole history, or its last result plus new ones."""
        with self._conversation(messages, tools) as conversation:
            return self._prepare(conversation)

    async def amanage(self, messages: Iterable[Any], tools: Tools = None) -> list[MessageDict]:
        with self._conversation(messages, tools) as conversation:
            return await self._aprepare(conversation)

    def call(
        self,
        send: Callable[[list[MessageDict]], Result],
        messages: Iterable[Any],
        tools: Tools = None,
        *,
        final: bool = False,
    ) -> Result:
        """`send` the managed messages. On a context overflow, compact and try once more.

        A `final` call only asks for the answer, so the loop guard lets it through.
        """
        with self._conversation(messages, tools) as conversation:
            managed = self._prepare(conversation, final)
            try:
                return send(managed)
            except Exception as error:
                managed = self._after(error, conversation)
            with self._last_try(conversation):
                return send(managed)

    async def acall(
        self,
        send: Callable[[list[MessageDict]], Awaitable[Result]],
        messages: Iterable[Any],
        tools: Tools = None,
        *,
        final: bool = False,
    ) -> Result:
        with self._conversation(messages, tools) as conversation:
            managed = await self._aprepare(conversation, final)
            try:
                return await send(managed)
            except Exception as error:
                managed = self._after(error, conversation)
            with self._last_try(conversation):
                return await send(managed)

    def __deepcopy__(self, memo: object) -> Self:
        # DSPy copies programs together with their models.
        return self

    def __getstate__(self) -> dict[str, Any]:
        left_out: dict[str, Any] = {"_conversations": [], "_lock": None, "summary_key": None}
        return vars(self) | left_out | {"policy": savable(self.policy)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _tally=Counter(), _lock=threading.Lock())

    @contextmanager
    def _conversation(self, given: Iterable[Any], tools: Tools) -> Iterator[Conversation]:
        """Lends out the conversation that the messages continue, to one thread at a time."""
        messages, tools = forms.unfolded(given), forms.schemas(tools)
        with self._lock:
            matches = ((each.shared_with(messages), each) for each in reversed(self._conversations))
            shared, conversation = max(matches, key=lambda match: match[0], default=(0, None))
            if shared and conversation:
                self._conversations.remove(conversation)
            else:
                binds = reasoning.binds_thinking(self.model)
                conversation = Conversation(self.policy, self.window, self._actions, binds)
        conversation.take(messages, shared)
        conversation.is_anthropic |= self._form == "anthropic" or (
            self._form is None and forms.is_anthropic(messages[shared:], tools)
        )
        conversation.describe_tools(tools)
        conversation.now = time.monotonic()
        try:
            yield conversation
        finally:
            with self._lock:
                self._tally.update(conversation.tally)
                conversation.tally.clear()
                self._conversations = [*self._conversations, conversation][-_CONVERSATIONS_KEPT:]

    def _requests(
        self, conversation: Conversation, final: bool
    ) -> Generator[SummaryRequest, object, None]:
        """Runs the policy. Each request is answered with the summary, or the error in its place."""
        if self.window and (kept := conversation.kept_tokens()) > self.window:
            raise ContextFullError(kept, f"the window has {self.window:,}")
        warning = None if final else conversation.check_for_a_loop()
        given = self.policy.estimate(conversation)
        has_work = conversation.new_from < len(conversation.items)
        with blamed(f"The policy {type(self.policy).__name__}"):
            steps = self.policy.before_call(conversation, conversation.memory) if has_work else None
            summary = None
            while steps and (wanted := _resumed(steps, summary)):
                answer = yield (request := conversation.summary_request(wanted))
                summary = answer.strip() or None if isinstance(answer, str) else None
                if summary is None:
                    conversation.announce(f"No summary could be made: got {answer!r:.300}", True)
                characters = len(request.as_text()) + len(summary or "")
                conversation.tally["summary_tokens"] += characters // CHARACTERS_PER_TOKEN
        if warning:
            conversation.add_note("user", warning)
        self._log_use(conversation, given)

    def _log_use(self, conversation: Conversation, given: int) -> None:
        room, sent = self.policy.room(self.window), self.policy.estimate(conversation)
        share = f" ({given / room:.1%} of {room:,})" if room else ""
        cut = f", cut to {sent:,}" if sent < given else ""
        conversation.announce(f"Context at turn {conversation.turn}: {given:,} tokens{share}{cut}.")

    def _prepare(self, conversation: Conversation, final: bool = False) -> list[MessageDict]:
        requests, answer = self._requests(conversation, final), None
        while request := _resumed(requests, answer):
            answer = self._ask(request)
            if inspect.iscoroutine(answer):
                answer.close()
                raise UsageError("summarize is async, so use amanage or acall.")
        return conversation.managed()

    async def _aprepare(self, conversation: Conversation, final: bool = False) -> list[MessageDict]:
        requests, answer = self._requests(conversation, final), None
        while request := _resumed(requests, answer):
            # In a thread, since a summariser that isn't async would stall the event loop.
            answer = await asyncio.to_thread(self._ask, request)
            if inspect.isawaitable(answer):
                (answer,) = await asyncio.gather(answer, return_exceptions=True)
        return conversation.managed()

    def _ask(self, request: SummaryRequest) -> Any:
        try:
            request = addressed(request, self.policy, self.summary_key)
            return self._summarize(request) if self._summarize else None
        except Exception as error:
            return error

    def _after(self, error: Exception, conversation: Conversation) -> list[MessageDict]:
        if self._is_overflow(error):
            conversation.announce("The prompt overflowed the context; compacting to retry.", True)
            self.policy.after_overflow(conversation, conversation.memory)
        elif is_stale_thinking(error):
            # Another manager, such as the one before a restart, may have sent another history.
            conversation.announce("A thinking block was refused; retrying without them.", True)
            conversation.drop_thinking()
        else:
            raise error
        return conversation.managed()

    @contextmanager
    def _last_try(self, conversation: Conversation) -> Iterator[None]:
        """Explains a second overflow, if most of the prompt is what no policy may remove."""
        try:
            yield
        except Exception as error:
            kept = conversation.kept_tokens()
            if self._is_overflow(error) and 2 * kept > conversation.tokens():
                raise ContextFullError(kept, "the model refused the prompt as too long") from error
            raise


def _resumed(steps: Generator[Result, Any, None], answer: Any) -> Result | None:
    try:
        return steps.send(answer)
    except StopIteration:
        return None


def _policy(
    source: object, agent: str | None, settings: dict[str, Any]
) -> tuple[Policy, str | None]:
    """The policy, and any key for its summaries that stands in its file."""
    choice, is_yaml = load_policy(source), str(source).lower().endswith(YAML_SUFFIXES)
    if agent is None and len(choice.agents) == 1 and is_yaml:
        (agent,) = choice.agents
    if agent is not None and choice.agents and agent not in choice.agents:
        logger.warning("%s has no settings of its own for the agent %r.", source, agent)
    own, key = settings_for(choice, agent), None
    if is_yaml and _summary_host(own) == _summary_host(own | settings):
        key = written_summary_key(Path(str(source)), agent)
    elif is_yaml:
        # A key goes only where its file sends it.
        own.pop("summary_key_variable", None)
    try:
        return build(own | settings), key
    except ValueError as error:
        raise UsageError(f"The settings are invalid: {error}.") from None


def _summary_host(settings: dict[str, Any]) -> object:
    """The address that summaries go to, or else their model's provider."""
    provider = str(settings.get("summary_model")).partition("/")[0]
    return settings.get("summary_api_base") or provider


def _listed_window(model: str | None) -> int | None:
    if model is None:
        return None
    # The price list takes a while to load.
    from ctxrot_pipeline.llm import catalog

    return catalog.context_window(model)
