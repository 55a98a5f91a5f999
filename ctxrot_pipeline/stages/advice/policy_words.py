"""What a policy does, for a reader who has never heard its name."""

from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.baseagent import BaseAgent
from ctxrot_pipeline.policies.digitorn import Digitorn
from ctxrot_pipeline.policies.simple import CapOutputs, Mask


def in_words(policy: Policy) -> tuple[str, str] | None:
    """A title, and a clause to follow the policy's name. A plug-in's policy has neither."""
    # A subclass may do anything.
    if type(policy) not in (Mask, CapOutputs, BaseAgent, Digitorn):
        return None
    match policy:
        case Mask():
            pace = f", {policy.batch:,} at a time" if policy.batch > 1 else ""
            return (
                "Stop sending old tool results",
                f"keeps the latest {policy.keep:,} tool results, and replaces older ones with a "
                f"short notice{pace}",
            )
        case CapOutputs():
            return (
                "Shorten long tool results",
                f"cuts the middle out of any tool result over {policy.max_output_tokens:,} tokens",
            )
        case BaseAgent():
            return (
                "Prune and summarise a full context",
                f"caps tool results and, when the window is nearly full, clears those of earlier "
                f"{'steps' if policy.turn == 'step' else 'requests'} and then summarises",
            )
        case Digitorn():
            verb = "summarise" if policy.strategy == "summarize" else "drop"
            return (
                f"{verb.capitalize()} old messages when the context fills",
                f"{verb}s all but the latest {policy.keep_recent:,} messages when the window is "
                f"{policy.compression_trigger:.0%} full",
            )
    return None
