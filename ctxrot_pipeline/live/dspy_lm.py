"""A `dspy.LM` whose prompts go through a context policy."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import dspy

from ctxrot_pipeline.live import dspy_prompts
from ctxrot_pipeline.live.conversation import SummaryRequest
from ctxrot_pipeline.live.manager import ContextManager, Tools
from ctxrot_pipeline.live.texts import Message

Arguments = dict[str, Any]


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
        # DSPy puts a module's inputs in the first user message.
        settings = {"model": model, "summarize": self._summary, "keep_task": True}
        self.manager = ContextManager(policy, **{**settings, **(policy_settings or {})})

    def __call__(self, prompt: Any = None, **options: Any) -> Any:
        send = super().__call__
        messages, tools, arguments = _opened(prompt, options)
        if not messages:
            return send(prompt, **options)
        return self.manager.call(lambda managed: send(**arguments(managed)), messages, tools)

    async def acall(self, prompt: Any = None, **options: Any) -> Any:
        send = super().acall
        messages, tools, arguments = _opened(prompt, options)
        if not messages:
            return await send(prompt, **options)
        return await self.manager.acall(lambda managed: send(**arguments(managed)), messages, tools)

    def _summary(self, request: SummaryRequest) -> str | None:
        writer = self.summary_lm or (dspy.LM(request.model) if request.model else self)
        (output, *_) = writer(request.as_text(), max_tokens=request.max_tokens)
        text: str | None = output.get("text") if isinstance(output, dict) else output
        return text


def _opened(
    prompt: Any, options: Arguments
) -> tuple[list[Message], Tools, Callable[[list[Message]], Arguments]]:
    """A call's messages and tools, and how to call with other messages. A plain string has none."""
    if hasattr(prompt, "messages"):
        tools = [
            {name: getattr(tool, name, None) for name in ("name", "description", "parameters")}
            for tool in prompt.tools
        ]
        return (
            dspy_prompts.request_messages(prompt),
            tools,
            lambda managed: {
                **options,
                "prompt": dspy_prompts.with_messages(prompt, managed, dspy.lm15),
            },
        )
    return (
        dspy_prompts.unfolded(options["messages"]) if options.get("messages") else [],
        options.get("tools"),
        lambda managed: {**options, "messages": dspy_prompts.folded(managed)},
    )
