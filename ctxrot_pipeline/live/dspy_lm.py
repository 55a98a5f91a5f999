"""A `dspy.LM` whose prompts go through a context policy."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Self

import dspy

from ctxrot_pipeline.live import dspy_prompts, saved_state
from ctxrot_pipeline.live.manager import ContextManager, Tools
from ctxrot_pipeline.live.summaries import SummaryRequest
from ctxrot_pipeline.live.texts import MessageDict
from ctxrot_pipeline.policies.credentials import without_secrets
from ctxrot_pipeline.traces.dspy_fields import SUMMARISING

CallArguments = dict[str, Any]

# The policy's key in a saved state's `launch_kwargs`, which `dspy.LM` sends to no provider.
_SAVED = "ctxrot_policy"
_LOADS_SUBCLASSES = hasattr(dspy.LM, "load_state")
# Copies of a model share its manager, but each has its own key and address for summaries.
_caller: ContextVar["ManagedLM"] = ContextVar("caller")


class ManagedLM(dspy.LM):  # type: ignore[misc]
    """Takes the arguments of `dspy.LM`, and these.

    Args:
        policy: As for `ContextManager`.
        policy_settings: Its other arguments, such as `context_window` or `agent`.
        summary_lm: Writes the summaries. By default the policy's `summary_model`, or this model.
    """

    def __init__(
        self,
        model: str,
        *args: Any,
        policy: str | os.PathLike[str],
        policy_settings: Mapping[str, Any] | None = None,
        summary_lm: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, *args, **kwargs)
        self.summary_lm = summary_lm
        self._settings = dict(policy_settings or {})
        defaults: CallArguments = {"model": model, "summarize": _summary}
        self.manager = ContextManager(policy, **(defaults | self._settings))

    def copy(self, **kwargs: Any) -> Any:
        """A copy for another model gets that model's window."""
        copied = super().copy(**kwargs)
        if copied.model != self.model == self.manager.model:
            settings: CallArguments = {
                "summarize": _summary,
                **self._settings,
                "model": copied.model,
            }
            copied.manager = ContextManager(self.manager.policy, **settings)
            copied.manager.summary_key = self.manager.summary_key
        return copied

    def __call__(self, prompt: Any = None, messages: Any = None, **options: Any) -> Any:
        with self._calling():
            return _sent(self.manager.call, super().__call__, prompt, messages, options)

    async def acall(self, prompt: Any = None, messages: Any = None, **options: Any) -> Any:
        with self._calling():
            return await _sent(self.manager.acall, super().acall, prompt, messages, options)

    def dump_state(self) -> CallArguments:
        state: CallArguments = without_secrets(super().dump_state())
        saved = saved_state.dump_settings(self.manager.policy, self.manager.model, self._settings)
        if self.summary_lm is not None:
            saved["summary_lm"] = without_secrets(self.summary_lm.dump_state())
        return state | {"launch_kwargs": {**(state.get("launch_kwargs") or {}), _SAVED: saved}}

    @classmethod
    def load_state(cls, state: CallArguments, *, allow_custom_lm_class: bool = False) -> Any:
        launch = dict(state.get("launch_kwargs") or {})
        saved = launch.pop(_SAVED, None)
        arguments: CallArguments = state | {"launch_kwargs": launch}
        if saved is None:
            return _loaded(dspy.LM, arguments, allow_custom_lm_class)
        arguments |= saved_state.load_settings(saved)
        if writer := saved.get("summary_lm"):
            kind = dspy.BaseLM if _LOADS_SUBCLASSES else dspy.LM
            arguments["summary_lm"] = _loaded(kind, writer, allow_custom_lm_class)
        if not _LOADS_SUBCLASSES:
            return cls(**arguments)
        return super().load_state(arguments, allow_custom_lm_class=allow_custom_lm_class)

    def __getstate__(self) -> CallArguments:
        """The state that `save_program=True` writes. Unlike `dspy.LM`'s, it holds no API key."""
        state = _keyless(super().__getstate__())
        functions = {k: v for k, v in self._settings.items() if k in saved_state.FUNCTIONS}
        state["_settings"] = without_secrets(self._settings) | functions
        if isinstance(self.summary_lm, dspy.BaseLM):
            state["summary_lm"] = writer = copy.copy(self.summary_lm)
            vars(writer).update(_keyless(vars(writer)))
        return state

    # Copying goes by `__getstate__` too, but a copy needs the key.
    def __copy__(self) -> Self:
        copied: Self = object.__new__(type(self))
        copied.__dict__.update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied: Self = object.__new__(type(self))
        memo[id(self)] = copied
        restore: Any = getattr(copied, "__setstate__", copied.__dict__.update)
        restore(copy.deepcopy(super().__getstate__(), memo))
        return copied

    @contextmanager
    def _calling(self) -> Iterator[None]:
        token = _caller.set(self)
        try:
            yield
        finally:
            _caller.reset(token)


def _summary(request: SummaryRequest) -> str | None:
    lm = _caller.get()
    writer = lm.summary_lm or (_named_lm(request.model, request) if request.model else lm)
    # Under `streamify`, the summary would otherwise reach the user as part of the answer.
    with dspy.context(send_stream=None, **{SUMMARISING: True}):
        (output, *_) = writer(request.as_text(), max_tokens=request.max_tokens)
    text: str | None = output.get("text") if isinstance(output, dict) else output
    return text


def _named_lm(model: str, request: SummaryRequest) -> Any:
    if request.api_base is None:
        return dspy.LM(model, **({"api_key": request.api_key} if request.api_key else {}))
    # Digitorn speaks OpenAI's protocol to every provider but Anthropic.
    provider, _, name = model.partition("/")
    model = model if provider == "anthropic" else f"openai/{name or provider}"
    # Without a key of its own, the address would be sent OpenAI's from the environment.
    return dspy.LM(model, "chat", api_base=request.api_base, api_key=request.api_key or "none")


def _keyless(attributes: CallArguments) -> CallArguments:
    """Removes the secrets, and the history of calls, whose arguments hold them too."""
    arguments = {k: without_secrets(v) for k, v in attributes.items() if k.endswith("kwargs")}
    return attributes | arguments | {"history": []}


def _loaded(kind: Any, state: CallArguments, is_trusted: bool) -> Any:
    if _LOADS_SUBCLASSES:
        return kind.load_state(state, allow_custom_lm_class=is_trusted)
    return kind(**state)


def _restore_policies_on_load() -> None:
    """The older DSPy makes a plain `dspy.LM` of every saved model, and has no hook for others."""
    load_state = dspy.Predict.load_state

    @wraps(load_state)
    def with_policy(self: Any, state: CallArguments, *args: Any, **options: Any) -> Any:
        loaded = load_state(self, state, *args, **options)
        if self.lm is not None and _SAVED in self.lm.launch_kwargs:
            # From the model as loaded, so that whatever DSPy left out of the state stays out.
            self.lm = ManagedLM.load_state(self.lm.dump_state())
        return loaded

    dspy.Predict.load_state = with_policy


def _sent(manage: Any, send: Any, prompt: Any, given: Any, options: CallArguments) -> Any:
    """Sends a call through `manage`, which is the manager's `call` or `acall`."""

    def send_request(managed: list[MessageDict]) -> Any:
        return send(prompt=dspy_prompts.with_messages(prompt, managed, dspy.lm15), **options)

    def send_messages(managed: list[MessageDict]) -> Any:
        return send(messages=dspy_prompts.folded(managed, given), **options)

    if hasattr(prompt, "messages"):
        messages, sender = dspy_prompts.request_messages(prompt), send_request
        tools: Tools = [
            {name: getattr(tool, name, None) for name in ("name", "description", "parameters")}
            for tool in prompt.tools
        ]
    elif given:
        messages, sender, tools = dspy_prompts.unfolded(given), send_messages, options.get("tools")
    else:
        # A plain string has no history to manage.
        return send(prompt, **options)
    return manage(sender, messages, tools, final=dspy_prompts.asks_for_the_answer(messages))


if not _LOADS_SUBCLASSES:
    _restore_policies_on_load()
