"""Telling a trace's model calls and tool runs from the spans around them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields

from ctxrot_pipeline.core.model_names import is_same_model
from ctxrot_pipeline.traces.model import Usage
from ctxrot_pipeline.traces.spans.model import Span

_INHERITED = ("input", "output", "call_id", "name", "provider", "cost_usd", "fallback_cost_usd")


@dataclass(slots=True, eq=False)
class Node:
    span: Span
    parent: "Node | None" = None
    conversation: str | None = None
    agent: str | None = None
    # The nearest tool run above it, and the model call that it lies directly within.
    tool: "Node | None" = None
    call: "Node | None" = None
    # A parent that is not in this file, if no tool or agent lies between.
    missing_parent: str | None = None
    inner_calls: list["Node"] = field(default_factory=list)


def calls_and_tools(spans: Iterable[Span]) -> list[Node]:
    """Each call and tool run once, however many layers of instrumentation wrapped it in a span."""
    nodes = {span.key: Node(span) for span in spans}
    children: dict[str | None, list[str]] = defaultdict(list)
    conversations: dict[str, str] = {}
    for key, node in nodes.items():
        parent = f"{node.span.trace_id}/{node.span.parent_id}"
        children[parent if parent in nodes and parent != key else None].append(key)
        if node.span.conversation:
            conversations.setdefault(node.span.trace_id, node.span.conversation)
    placed: set[str] = set()
    # Spans whose parents form a cycle have no root, so any of them serves as one.
    for root in [*children[None], *nodes]:
        pending: list[tuple[str, Node | None]] = [(root, None)]
        while pending:
            key, above = pending.pop()
            if key not in placed:
                placed.add(key)
                _place(nodes[key], above, conversations.get(nodes[key].span.trace_id))
                pending += ((child, nodes[key]) for child in children.get(key, ()))
    found = [n for n in nodes.values() if n.span.kind in ("call", "tool") and not _is_wrapper(n)]
    for node in found:
        _inherit(node)
    return found


def _place(node: Node, above: Node | None, trace_conversation: str | None) -> None:
    span = node.span
    # A sub-agent with a conversation of its own still belongs to its caller's.
    inherited = above.conversation if above and (above.tool or above.span.kind == "tool") else None
    node.conversation, node.agent = inherited or span.conversation, span.agent
    node.parent, node.missing_parent = above, span.parent_id
    if above:
        kind = above.span.kind
        node.missing_parent = above.missing_parent if kind in ("call", "other") else None
        node.conversation = node.conversation or above.conversation
        node.agent = node.agent or above.agent
        node.tool = above if kind == "tool" else above.tool
        node.call = above if kind == "call" else above.call if kind == "other" else None
    node.conversation = node.conversation or trace_conversation
    if span.kind == "call" and node.call:
        node.call.inner_calls.append(node)
    if span.kind == "tool" and node.tool and _is_same_run(span, node.tool.span):
        outer, span.kind = node.tool.span, "other"
        outer.failed |= span.failed
        outer.input = span.input if outer.input is None else outer.input
        outer.output = span.output if outer.output is None else outer.output


def _is_same_run(inner: Span, outer: Span) -> bool:
    """An MCP client and its server each add a span, and the agent may put a prefix on the name."""
    return inner.name is None or (outer.name or "").endswith(inner.name)


def _is_wrapper(node: Node) -> bool:
    """A span around other calls is one itself only if it billed tokens to another model."""
    own, inner = node.span, [each.span for each in node.inner_calls]
    if not inner:
        return False
    is_sum = own.usage.context_tokens == sum(each.usage.context_tokens or 0 for each in inner)
    models = (not each.name or is_same_model(each.name, own.name or "") for each in inner)
    return is_sum or not own.usage.context_tokens or not own.name or any(models)


def _inherit(node: Node) -> None:
    """A wrapper around several calls that succeeded holds their sum, which is none's own."""
    span = node.span
    outer = node.call if span.kind == "call" and not span.failed else None
    while outer and _is_wrapper(outer) and sum(not n.span.failed for n in outer.inner_calls) == 1:
        is_same_usage = span.usage.context_tokens in (None, outer.span.usage.context_tokens)
        for name in _INHERITED:
            if getattr(span, name) is None and (is_same_usage or "cost" not in name):
                setattr(span, name, getattr(outer.span, name))
        if is_same_usage:
            for each in fields(Usage):
                if getattr(span.usage, each.name) is None:
                    setattr(span.usage, each.name, getattr(outer.span.usage, each.name))
        span.cache_hit |= outer.span.cache_hit
        outer = outer.call
