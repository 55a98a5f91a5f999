"""The page of the settings that `--what-if` takes, from the files that declare them."""

from ctxrot_pipeline.policies.levers import Agent, Lever, agents, own_loop, versions_that_worked
from docs.generate import table

INTRODUCTION = """# Levers

These are the keys of [`--what-if`](../advice.md#what-if), where each effect is explained.
"Needs" is the first version in which a setting works as described, where that is known.
"Worked in" is the oldest version of the real CLI in which it took effect in
[a rerun](../accuracy.md#what-if).
A lever without values to try is never advised. `standing_tokens`, the two habits and the keys for
your own loop are our names; the others are the agent's own."""


def page() -> str:
    everyone = {**agents(), "DSPy and your own loop": own_loop()}
    sections = (_section(name, agent) for name, agent in everyone.items() if agent.levers)
    return "\n\n".join([INTRODUCTION, *sections])


def _section(name: str, agent: Agent) -> str:
    header = ("Key", "Effect", "Tried", "Where it goes", "Source", "Needs", "Worked in")
    sizes = agent.compaction
    defaults = (
        f"\n\nWithout compactions in the fleet, a summary is {sizes.summary_tokens:,.0f} tokens, "
        f"a compaction leaves {sizes.left_tokens:,.0f} beside the standing context, and "
        f"{sizes.reread_calls:g} calls then read {sizes.reread_tokens:,.0f} again."
    )
    worked_in = versions_that_worked().get(name, {})
    rows = ((*_row(lever), worked_in.get(lever.setting, "")) for lever in agent.levers)
    section = f"## {name}\n\n{table(header, rows)}"
    return section + defaults if agent.commands else section


def _row(lever: Lever) -> tuple[str, ...]:
    source = f"[{lever.checked or 'Docs'}]({lever.source})" if lever.source else ""
    tried = ", ".join(map(str, lever.values))
    return f"`{lever.setting}`", lever.effect, tried, lever.where, source, lever.since
