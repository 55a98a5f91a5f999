"""The top of the report: the verdict, the totals, and what those totals leave out."""

from collections.abc import Iterator
from typing import Literal

import polars as pl

from ctxrot_pipeline.config import CHARACTERS, Budget
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.problems import Code
from ctxrot_pipeline.core.tables import IS_DOUBT_ABOUT_USAGE
from ctxrot_pipeline.stages.fleet.summary import Summary, Totals, WeeklyBudget
from ctxrot_pipeline.views.fleet.model import Run
from ctxrot_pipeline.views.fleet.price_gaps import price_caveats
from ctxrot_pipeline.views.numbers import (
    Figure,
    addends,
    bounded,
    dollars,
    percent,
    rounded,
    rounded_down,
)

_UNKNOWN = "not available"
_ROTTING_SHARE, _WASTEFUL_SHARE = 0.2, 0.05
_COST_WORDS = {
    "recorded": ("recorded", "session_total", "cache_hit"),
    "computed": ("computed",),
    "estimated": ("estimated",),
}


def scope(run: Run) -> str:
    zone = run.summary.timezone
    sessions = counted(run.summary.totals.sessions, "session")
    if not (days := run.summary.days):
        return sessions
    if len(days) == 1:
        return f"{sessions}, {days[0].day} ({zone})"
    return f"{sessions}, {days[0].day} to {days[-1].day} ({zone})"


def verdict(run: Run) -> str:
    totals = run.summary.totals
    if not totals.sessions:
        return "No session matches the filters."
    is_searched = run.tables.sessions["in_rot_figures"]
    if not is_searched.any():
        return "No session has a purpose for which rot is looked for; see --purpose."
    if not totals.scored_sessions:
        return "Repetition is not available: no session holds replies to compare."
    among = counted(totals.scored_sessions, "session")
    among += "" if totals.scored_sessions == is_searched.sum() else " with text"
    flagged = f"{totals.flagged:,} of {among} {'needs' if totals.flagged == 1 else 'need'} a look"
    if not totals.flagged:
        failed = run.sessions.filter("in_rot_figures", success=False).height
        flagged = f"0 of {among} {'is' if totals.scored_sessions == 1 else 'are'} flagged"
        flagged += f", though {failed:,} failed" if failed else ""
    share = percent(_wasted_share(totals))
    if totals.wasted_usd and totals.cost_usd:
        if totals.wasted_usd - (totals.certain_usd or 0) < 1e-9:
            return f"{flagged}, and {dollars(totals.wasted_usd)} was waste: {share} of the spend."
        if not totals.certain_usd:
            most = dollars(totals.wasted_usd)
            return f"{flagged}, and up to {most} may have been waste: {share} of the spend."
        plain, more = _certain_and_not(totals)
        return (
            f"{flagged}. {plain} was plain waste, and up to {more} more "
            f"may have been: {share} of the spend together."
        )
    if not totals.wasted_tokens:
        return f"{flagged}."
    is_bound = totals.certain_tokens != totals.wasted_tokens
    return f"{flagged}, and {bounded(share, is_bound)} of the tokens were waste."


def _certain_and_not(totals: Totals) -> list[str | None]:
    certain = totals.certain_usd or 0.0
    return addends([certain, (totals.wasted_usd or 0) - certain], totals.wasted_usd)


def _wasted_share(totals: Totals) -> float:
    """The share of the dollars or, where the waste has no price, of the tokens."""
    if totals.wasted_usd and totals.cost_usd:
        return totals.wasted_usd / totals.cost_usd
    tokens = (totals.context_tokens or 0) + (totals.output_tokens or 0)
    return (totals.wasted_tokens or 0) / (tokens or 1)


def state(run: Run) -> Literal["healthy", "look", "rotting", "unknown"]:
    totals = run.summary.totals
    if not totals.scored_sessions:
        return "unknown"
    if totals.flagged / totals.scored_sessions >= _ROTTING_SHARE:
        return "rotting"
    is_wasteful = _wasted_share(totals) > _WASTEFUL_SHARE
    if run.has_drifted and not (totals.flagged or is_wasteful):
        return "unknown"
    return (
        "look"
        if totals.flagged or is_wasteful or run.summary.rot_curve.verdict == "rot"
        else "healthy"
    )


def rot_verdict(run: Run) -> str:
    curve, thresholds = run.summary.rot_curve, run.config.thresholds
    if curve.verdict == "too_little_data":
        why = f"{curve.sessions:,} {'has' if curve.sessions == 1 else 'have'} that many"
        if curve.sessions >= thresholds.rot_curve_min_sessions:
            why = "here the context hardly changes"
        return (
            "Too little data to say whether steps get worse as the context grows: that takes "
            f"{thresholds.rot_curve_min_sessions} sessions with more than "
            f"{thresholds.rot_curve_min_steps} steps in one conversation, and {why}."
        )
    trends = {
        "errors": curve.errors,
        "repeats": curve.repeats,
        "episodes of trouble": curve.trouble,
    }
    rising = {name: trend for name, trend in trends.items() if trend and trend.rises}
    among = f"over {curve.sessions:,} long sessions"
    if not rising:
        return (
            f"Steps show no clear change for the worse as the context grows, {among}: "
            f"{curve.low_context_rate:.1%} fail, repeat or belong to an episode of trouble in "
            f"the emptier part of a session, and {curve.high_context_rate:.1%} in the fuller."
        )
    moves = {
        name: f"from {trend.low_context_rate:.1%} to {trend.high_context_rate:.1%}"
        for name, trend in rising.items()
    }
    rates = ", ".join(f"{name} {move}" if len(moves) > 1 else move for name, move in moves.items())
    onset = f", most clearly from about {curve.from_tokens:,} tokens" if curve.from_tokens else ""
    return (
        f"{' and '.join(rising).capitalize()} rise as the context grows{onset}: {rates} of steps, "
        f"{among}. That is an association, not a proven cause."
    )


def alerts(run: Run) -> Iterator[str]:
    yield from (f"Gate failed. {failure}" for failure in run.summary.gate_failures)
    if run.summary.deep and run.summary.deep.stopped:
        yield f"The deep analysis stopped. {run.summary.deep.stopped}"
    yield from filter(
        None, [cost_alert(run.summary, run.config.budget), budget_risk(run.summary.budget)]
    )


def cost_alert(summary: Summary, budget: Budget) -> str | None:
    if not (summary.health and summary.health.cost_alerts):
        return None
    sessions = counted(summary.health.cost_alerts, "session")
    return f"Cost alert: {sessions} cost {dollars(budget.cost_alert)} or more."


def budget_risk(week: WeeklyBudget | None) -> str | None:
    if week and week.spent_usd is not None and week.spent_usd >= week.limit_usd:
        return f"Over budget: {_spent(week)}."
    if week and week.risk in ("high", "critical"):
        return f"Budget risk is {week.risk}: {_spent(week)}."
    return None


def _spent(week: WeeklyBudget) -> str:
    return (
        f"{dollars(week.spent_usd)} of {dollars(week.limit_usd)} in the week of {week.week_start}"
    )


def figures(run: Run) -> list[Figure]:
    summary, totals = run.summary, run.summary.totals
    cached = percent(totals.cache_hit_rate)
    output = _tokens(
        totals.output_tokens, totals.estimated_calls > 0, totals.output_floor_calls > 0
    )
    waste = dollars(totals.wasted_usd) or _tokens(totals.wasted_tokens)
    is_bound = (totals.wasted_tokens or 0) > (totals.certain_tokens or 0)
    return [
        Figure("Sessions", f"{totals.sessions:,}", f"{totals.flagged:,} flagged"),
        *_success(run),
        _cost(summary),
        Figure("Waste", f"Up to {waste}" if is_bound else waste, _waste_detail(summary)),
        Figure("Model calls", f"{totals.calls:,}", f"{totals.failed_calls:,} failed"),
        Figure(
            "Context tokens",
            _tokens(totals.context_tokens, totals.estimated_context_tokens > 0),
            f"{cached} read from the cache" if cached else f"cache use {_UNKNOWN}",
        ),
        Figure("Output tokens", output, "what the models wrote"),
    ]


def _tokens(count: int | None, is_estimated: bool = False, is_floor: bool = False) -> str:
    if count is None:
        return _UNKNOWN
    if is_estimated:
        return f"About {rounded(count)}"
    return f"At least {rounded(rounded_down(count))}" if is_floor else rounded(count)


def _success(run: Run) -> Iterator[Figure]:
    outcomes = run.sessions.filter("in_rot_figures")["success"]
    known, succeeded = outcomes.count(), int(outcomes.sum())
    if known and not succeeded and outcomes.null_count():
        # Many traces tell only of errors, and "0%" would then speak for all the others too.
        yield Figure("Failed", f"{known:,}", "the others have no known outcome")
    elif known:
        detail = f"{succeeded:,} of {known:,}"
        detail += f"; {unknown:,} more unknown" if (unknown := outcomes.null_count()) else ""
        yield Figure("Succeeded", percent(succeeded / known) or _UNKNOWN, detail)


def _cost(summary: Summary) -> Figure:
    totals, sources = summary.totals, summary.cost_sources
    if totals.cost_usd is None:
        return Figure(
            "Cost", dollars(None, totals.unpriced_calls) or _UNKNOWN, "no call has a price"
        )
    cost = dollars(totals.cost_usd, estimated="estimated" in sources)
    gaps = [
        f"{counted(number, noun)} {why}"
        for number, noun, why in (
            (totals.unpriced_calls, "call", "unpriced"),
            (totals.output_floor_calls, "call", "whose output was not counted"),
            (totals.missing_sub_agents, "sub-agent", "not in the input"),
        )
        if number
    ]
    if gaps:
        gaps += ["partly estimated"] if "estimated" in sources else []
        return Figure("Cost", f"At least {dollars(totals.cost_usd)}", ", ".join(gaps))
    parts = {
        word: sum(own)
        for word, names in _COST_WORDS.items()
        if (own := [each.cost_usd or 0 for name, each in sources.items() if name in names])
    }
    if len(parts) == 1:
        return Figure("Cost", cost or _UNKNOWN, f"all {next(iter(parts))}")
    shown = zip(addends(list(parts.values()), totals.cost_usd), parts, strict=True)
    return Figure("Cost", cost or _UNKNOWN, ", ".join(f"{usd} {word}" for usd, word in shown))


def _waste_detail(summary: Summary) -> str:
    found = counted(sum(kind.findings for kind in summary.findings.values()), "finding")
    if summary.totals.wasted_tokens is None:
        return "the traces hold too little to tell"
    if not summary.totals.certain_tokens and summary.totals.wasted_tokens:
        unit = "tokens, " if summary.totals.wasted_usd is None else ""
        return f"{unit}in {found}"
    if summary.totals.wasted_usd is None:
        return f"tokens, in {found}; {rounded(summary.totals.certain_tokens or 0)} is certain"
    return f"in {found}; {_certain_and_not(summary.totals)[0]} is certain"


def caveats(run: Run) -> Iterator[str]:
    summary, totals, filters = run.summary, run.summary.totals, run.config.filters
    yield from _input_left_out(summary)
    outside = run.tables.sessions["calls_outside_window"]
    if cut := outside.filter(outside > 0).to_list():
        yield (
            f"{counted(len(cut), 'session')} also made {counted(sum(cut), 'call')} outside the "
            "window, which are in no figure."
        )
    if summary.left_out.filtered_sessions and (filters.since or filters.until):
        yield "A call without a time is outside any window."
    if unmatched := run.tables.problems.filter(code=Code.UNMATCHED_OUTCOME.value).height:
        yield f"No session matches {counted(unmatched, 'row')} of the outcomes file."
    doubts = run.tables.problems.filter(IS_DOUBT_ABOUT_USAGE)
    if doubts.height:
        others = doubts.height - 1
        more = f" {counted(others, 'more doubt')} under Data quality." if others else ""
        subject = "Figures" if run.has_drifted else "Tokens and cost"
        why = doubts["message"][0] if run.config.shows_text else f"See {doubts['code'][0]}."
        yield f"{subject} may be off. {why}{more}"
    yield from price_caveats(run)
    unpriced_waste = run.tables.findings.filter(pl.col("wasted_usd").is_null())["wasted_tokens"]
    if totals.wasted_usd and (tokens := int(unpriced_waste.sum())):
        yield f"Unpriced, and so not in the dollars of waste: {counted(tokens, 'token')}."
    if totals.estimated_calls:
        tokens = totals.estimated_context_tokens
        share = f" with {tokens:,} context tokens" if tokens else " (output only)"
        calls = counted(totals.estimated_calls, "call")
        yield f"Estimated from text, for lack of usage: {calls}{share}."
    if shared := int(run.tables.usage["shared_side_calls"].sum()):
        yield (
            "Billed from the agent's own totals, since its transcript omits them: "
            f"{counted(shared, 'side call')}. The sum of their tokens is exact, and its split "
            "into calls an estimate."
        )
    if totals.output_floor_calls:
        calls = counted(totals.output_floor_calls, "call")
        yield (
            f"Output tokens and cost are a floor: for {calls}, Claude Code logged a placeholder "
            "in place of the final count of output."
        )
    if totals.missing_sub_agents:
        ran = counted(totals.missing_sub_agents, "sub-agent")
        yield f"Tokens and cost are a floor: the input lacks the calls of {ran} that ran."
    if totals.uncounted_calls:
        yield f"Context size not available: {counted(totals.uncounted_calls, 'call')}."
    if unscored := int(run.tables.sessions["in_rot_figures"].sum()) - totals.scored_sessions:
        sessions = counted(unscored, "session")
        yield f"Not scored for repetition (no text, or only a warm-up): {sessions}."
    if summary.tokenizer.name == CHARACTERS:
        reason = summary.tokenizer.fallback_reason
        because = f" The tokenizer was not available: {reason}." if reason else ""
        yield f"Text was counted as characters / 4, not with a tokenizer.{because}"


def _input_left_out(summary: Summary) -> Iterator[str]:
    records, left_out = summary.records, summary.left_out
    no_traces = "is empty or no trace" if left_out.skipped_files == 1 else "are empty or no traces"
    omissions = [
        counted(number, noun) + reason
        for number, noun, reason in (
            (records.rejected, "unusable record", ""),
            (left_out.unreadable_files, "unreadable or damaged file", ""),
            (left_out.skipped_files, "file", f" that {no_traces}"),
            (records.duplicate, "duplicate record", ""),
            (summary.totals.copied_calls, "copied call", " from earlier sessions"),
            (left_out.filtered_sessions, "session", " outside the filters"),
        )
        if number
    ]
    if omissions:
        yield f"Left out: {', '.join(omissions)}."
    faults = ((summary.problems.errors, "error"), (summary.problems.warnings, "warning"))
    if listed := " and ".join(counted(*fault) for fault in faults if fault[0]):
        yield f"The input has {listed}, listed in the report under Data quality."
