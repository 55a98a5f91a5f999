"""What each context policy would have saved."""

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.policies.registry import RECORDED
from ctxrot_pipeline.stages.fleet.summary import PolicyResult
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table
from ctxrot_pipeline.views.numbers import dollars, percent, whole

CAUTION = (
    "A replay keeps the agent's actions as recorded, so it can't tell whether the task would "
    "still succeed."
)
_SHOWN_IN_CENTS = 0.1
COLUMNS = [
    Column("Policy", "name"),
    Column("Sessions"),
    Column("Context tokens"),
    Column("Change"),
    Column("Peak"),
    Column("Overflows", meaning="calls larger than the window"),
    Column("Compactions"),
    Column(
        "Cost",
        meaning="with the cache as each session used it, and summaries; n/a if unpriced",
    ),
    Column("Effect on cost", "word"),
    Column("Risk", meaning="calls that used a name or id from content that the policy had removed"),
]


def policies(run: Run) -> Section | None:
    replay = run.summary.replay
    if replay is None or not replay.policies:
        return None
    skipped = [
        f"{counted(count, 'session')} because {why}" for why, count in replay.not_replayable.items()
    ]
    footnote = f"Counted as recorded in some rows: {'; '.join(skipped)}." if skipped else None
    return Section(
        "Context policies",
        CAUTION,
        Table(COLUMNS, [row(result) for result in replay.policies], footnote),
        folded=not any(item.basis == "policy" for item in run.summary.advice),
    )


def row(result: PolicyResult) -> list[str | None]:
    is_baseline, share = result.policy == RECORDED, result.saved_token_share
    return [
        result.policy,
        whole(result.sessions),
        whole(result.context_tokens),
        "-" if is_baseline else None if share is None else f"{-share:+z.1%}",
        *map(whole, (result.peak_context_tokens, result.overflows, result.compactions)),
        dollars(_cost(result)),
        "-" if is_baseline else effect(result),
        "-" if is_baseline else None if result.risk is None else f"{result.risk:.1%}",
    ]


def _cost(result: PolicyResult) -> float | None:
    """Rounded so that, as shown, it is the recorded cost less the saving."""
    cost, saved = result.cost_usd, result.saved_usd
    if cost is None or saved is None or min(cost, abs(saved)) < _SHOWN_IN_CENTS:
        return cost
    return round(cost + saved, 2) - round(saved, 2)


def effect(result: PolicyResult) -> str | None:
    if result.saved_usd is None:
        return None
    if not result.saved_usd:
        return "no change"
    amount, share = dollars(abs(result.saved_usd)), percent(abs(result.saved_cost_share or 0))
    return f"saves {amount} ({share})" if result.saved_usd > 0 else f"costs {amount} more ({share})"
