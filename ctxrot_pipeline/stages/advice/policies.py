"""Comparing the policies over a fleet, and choosing one for each agent."""

from typing import Any

import polars as pl

from ctxrot_pipeline.config import PolicyChoice, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import collected, known_sum, ratio
from ctxrot_pipeline.policies.files import policy_choices
from ctxrot_pipeline.policies.registry import RECORDED, as_toml, build, settings_for
from ctxrot_pipeline.policies.simple import CapOutputs, Mask
from ctxrot_pipeline.stages.advice.savings import SAVED, Fleet, dearest_first
from ctxrot_pipeline.stages.analyse.findings.model import commonest
from ctxrot_pipeline.stages.fleet.overview import Overview, Scan
from ctxrot_pipeline.stages.fleet.summary import Advice, PolicyResult, Recommendation, Replay

AGENTS_AT_MOST = 20

_LOADING = """

# With DSPy:
#   dspy.configure(lm=ctxrot_pipeline.ManagedLM(model, policy="policy.toml"))
# In a loop of your own, make a manager once, and use it before each call:
#   manager = ctxrot_pipeline.ContextManager("policy.toml"{})
#   messages_to_send = manager.manage(messages)"""
_EVENTS = ("overflows", "compactions")
_SUMMED = (
    "calls",
    "context_tokens",
    "cost_usd",
    "saved_tokens",
    "saved_usd",
    "overflows",
    "compactions",
    "reusing_calls",
)


def replay_summary(tables: Overview, config: RunConfig) -> Replay | None:
    choices = {choice.label: choice for choice in policy_choices(config)}
    if not choices and not config.replay.what_if:
        return None
    sums = tables.gathered(_sums)
    reasons = tables.gathered(
        lambda scan: (
            scan("replays")
            .select("session_key", "not_replayable")
            .drop_nulls()
            .unique()
            .group_by("not_replayable")
            .len()
        )
    )
    agents = sorted(
        sums.partition_by("agent", as_dict=True).items(),
        key=lambda each: (-int(each[1]["rows"].sum()), str(each[0])),
    )
    advice = (
        _advice(
            agent, own.filter(pl.col("policy").is_in([RECORDED, *choices])), choices, tables, config
        )
        for (agent,), own in agents[:AGENTS_AT_MOST]
    )
    return Replay(
        _results(sums),
        dict(reasons.group_by("not_replayable").sum().sort("not_replayable").iter_rows()),
        [each for each in advice if each],
    )


def saved_by(policy: str, agent: str | None, tables: Overview) -> pl.DataFrame:
    """On each of the agent's sessions."""
    return tables.gathered(
        lambda scan: _of_agent(agent, scan, "replays").filter(policy=policy).select(SAVED)
    )


def policy_item(advice: Advice, tables: Overview, fleet: Fleet) -> Recommendation | None:
    if (best := advice.recommended) is None:
        return None
    saved = saved_by(best.policy, advice.agent, tables)
    key = dearest_first(saved, "saved_usd", "saved_tokens")["session_key"][0]
    steps = tables.scan("steps").filter(session_key=key).select("step", "context_tokens")
    step, size = collected(steps.drop_nulls().sort("context_tokens", "step")).row(-1)
    return Recommendation(
        **vars(fleet.saving(saved)),
        agent=advice.agent,
        setting=best.policy,
        value=best.policy,
        snippet=advice.config or "",
        basis="policy",
        title=f"Adopt the policy {best.policy}",
        reason=f"Replayed on {counted(best.sessions, 'session')}, "
        f"it reads {best.saved_token_share or 0:.0%} fewer tokens.",
        where="Save this as policy.toml."
        if advice.config
        else "Pass it to ContextManager or ManagedLM.",
        risk=f"{best.risk or 0:.1%} of calls used a name from something that it removes.",
        example=fleet.example(key, step, f"It read {size:,} tokens."),
    )


def _of_agent(agent: str | None, scan: Scan, table: str) -> pl.LazyFrame:
    own = scan("sessions").filter(pl.col("agent").eq_missing(agent))
    return scan(table).join(own, on="session_key", how="semi", maintain_order="left")


def _sums(scan: Scan) -> pl.LazyFrame:
    """By agent and policy, in a form that adds up over batches and agents."""
    replays, is_replayed = scan("replays"), pl.col("calls").is_not_null()
    recorded = replays.filter(policy=RECORDED).select("session_key", "cost_usd", *_EVENTS)
    return (
        replays.join(recorded, on="session_key", how="left", maintain_order="left", suffix="_was")
        .join(
            scan("sessions").select("session_key", "agent"), on="session_key", maintain_order="left"
        )
        .group_by("agent", "policy", maintain_order=True)
        .agg(
            *(known_sum(pl.col(name)).alias(name) for name in _SUMMED),
            *((pl.col(f"{name}_was") * is_replayed).sum() for name in _EVENTS),
            pl.col("peak_context_tokens").max(),
            pl.col("added_overflows").sum(),
            rows=pl.len(),
            sessions=pl.col("context_tokens").count(),
            dearer_sessions=(pl.col("saved_usd") < 0).sum(),
            priced_calls=(pl.col("calls") * (pl.col("cost_usd") > 0)).sum(),
            lost_price=(
                pl.col("cost_usd_was").is_not_null() & is_replayed & pl.col("cost_usd").is_null()
            ).any(),
        )
    )


def _results(sums: pl.DataFrame) -> list[PolicyResult]:
    """A session that a policy leaves out counts as recorded, so every row is of the same whole."""
    recorded = sums.filter(policy=RECORDED)
    whole = recorded.select(
        known_sum(pl.col(name)).alias(name) for name in ("context_tokens", "cost_usd")
    ).row(0)

    def share(saved: str, left: str) -> pl.Expr:
        return ratio(pl.col(saved), pl.col(saved) + pl.col(left))

    totals = collected(
        sums.lazy()
        .group_by("policy", maintain_order=True)
        .agg(
            *(known_sum(pl.col(name)).alias(name) for name in _SUMMED),
            pl.col("peak_context_tokens").max(),
            *(
                (pl.col(name).sum() + recorded[name].sum() - pl.col(f"{name}_was").sum()).alias(
                    f"all_{name}"
                )
                for name in _EVENTS
            ),
            pl.col("sessions", "dearer_sessions", "added_overflows").sum(),
            pl.col("lost_price").any(),
        )
        # A sum without the sessions in which the policy acted would say that it did nothing.
        .with_columns(
            pl.when(~pl.col("lost_price")).then(pl.col("cost_usd", "saved_usd")).name.keep()
        )
        .with_columns(
            pl.when(pl.col(name).is_not_null()).then(f"all_{name}").alias(name) for name in _EVENTS
        )
        .drop("lost_price", "^all_.*$")
        .with_columns(
            context_tokens=pl.lit(whole[0], pl.Int64) - pl.col("saved_tokens"),
            cost_usd=pl.lit(whole[1], pl.Float64) - pl.col("saved_usd"),
        )
        .with_columns(
            saved_token_share=share("saved_tokens", "context_tokens"),
            saved_cost_share=share("saved_usd", "cost_usd"),
            risk=ratio(pl.col("reusing_calls"), pl.col("calls")),
        )
    )
    return [PolicyResult(**row) for row in totals.to_dicts()]


def _advice(
    agent: str | None,
    sums: pl.DataFrame,
    choices: dict[str, PolicyChoice],
    tables: Overview,
    config: RunConfig,
) -> Advice | None:
    recorded, *tried = _results(sums)
    tried = [result for result in tried if result.sessions]
    if not tried:
        return None
    limits, priced_calls = (
        config.thresholds,
        int(sums.filter(policy=RECORDED)["priced_calls"].sum()),
    )
    is_priced = 2 * priced_calls > (recorded.calls or 0) and any(
        r.saved_usd is not None for r in tried
    )

    def saving(result: PolicyResult) -> float:
        saved, whole = (
            (result.saved_usd, recorded.cost_usd)
            if is_priced
            else (result.saved_tokens, recorded.context_tokens)
        )
        return (saved or 0) / (whole or 1)

    saves = [r for r in tried if saving(r) > 0 and saving(r) >= limits.policy_saving_share]
    safe = [
        r for r in saves if (r.risk or 0) <= limits.policy_risk_share and r.added_overflows <= 0
    ]
    # One that needs no function to write summaries can be adopted at once.
    ready = [r for r in safe if not build(settings_for(choices[r.policy], agent)).needs_summaries()]
    best, boldest = (max(results, key=saving, default=None) for results in (ready or safe, saves))
    text = None
    if best:
        settings = _live_settings(settings_for(choices[best.policy], agent), agent, tables)
        if text := as_toml(settings):
            text += _LOADING.format(", summarize=ask_model" * build(settings).needs_summaries())
    dearer = [result.policy for result in tried if is_priced and (result.saved_usd or 0) < 0]
    return Advice(
        agent,
        recorded.sessions,
        is_priced,
        best,
        text,
        None if boldest in safe else boldest,
        dearer,
    )


def _live_settings(settings: dict[str, Any], agent: str | None, tables: Overview) -> dict[str, Any]:
    """With what the live manager must be told to act as the replay did."""

    def of_agent(table: str, *columns: str | pl.Expr) -> pl.DataFrame:
        return tables.gathered(lambda scan: _of_agent(agent, scan, table).select(columns))

    policy = build(settings)
    if not isinstance(policy, Mask | CapOutputs) and not policy.window(None):
        windows = of_agent("steps", pl.col("context_window").unique()).unique()
        # One window for several models would change what the snippet saves.
        if windows.height == 1:
            settings["context_window"] = windows.item()
        else:
            settings["model"] = of_agent("steps", "priced_as").select(commonest("priced_as")).item()
    is_own = pl.col("agent").eq_missing(agent) & (pl.col("steps") > 0)
    is_mini = tables.sessions.select((pl.col("format").filter(is_own) == "mini-swe-agent").all())
    if is_mini.item() and not of_agent("tool_calls", pl.col("call_id").count()).sum().item():
        settings["results_as_user"] = True
    return settings
