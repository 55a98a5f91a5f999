"""A diagnosis in ctxrot's seven sections. The first five restate the tables, so we write them."""

from collections.abc import Iterator

import polars as pl

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.deep.diagnosis import Episode, Verdict
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.traces.model import MAIN_THREAD

_TOOLS_NAMED, _LEAST_USD = 5, 0.0001
_OUTCOMES = {True: "It succeeded.", False: "It failed.", None: "Its outcome is not known."}
_CONTEXT = {
    True: " The length of the context played a part.",
    False: " The length of the context played no part.",
    None: "",
}


def report_of(
    dossier: Dossier, summary: str, severity: str, episodes: list[Episode], verdicts: list[Verdict]
) -> str:
    changes = dict.fromkeys(each.change for each in episodes if each.checked and each.change)
    sections = {
        "Session Overview": _overview(dossier),
        "Context Growth Pattern": _growth(dossier),
        "Efficiency Trends": _efficiency(dossier),
        "Repetition Analysis": _repetition(dossier),
        "Tool Impact": _tools(dossier),
        "Rot Diagnosis": _diagnosis(summary, severity, episodes, verdicts),
        "Recommendations": (f"- {change}" for change in changes),
    }
    return "\n\n".join(
        f"## {title}\n" + ("\n".join(lines) or "None.") for title, lines in sections.items()
    )


def _overview(dossier: Dossier) -> Iterator[str]:
    session = dossier.session
    model = f" of {session['model']}" if session["model"] else ""
    usd = session["cost_usd"]
    cost = f", for ${usd:,.{2 if usd >= 0.1 else 4}f}" if usd and usd >= _LEAST_USD else ""
    gap = " or more" if cost and (session["unpriced_calls"] or session["floor_calls"]) else ""
    steps = counted(session["steps"], "step")
    yield f"It took {steps}{model}{cost}{gap}. {_OUTCOMES[session['success']]}"
    if cost and session["cost_estimated"]:
        yield "Part of that cost is an estimate."
    yield "The first five sections come from the tables, and the last two from the model."


def _growth(dossier: Dossier) -> Iterator[str]:
    sizes = dossier.steps.filter(thread=MAIN_THREAD).drop_nulls("context_tokens")
    if sizes.is_empty():
        yield "The size of the context is not known."
        return
    tokens = sizes["context_tokens"]
    peak = sizes.row(tokens.arg_max() or 0, named=True)
    yield (
        f"The context went from {tokens[0]:,} to {tokens[-1]:,} tokens, with a peak of "
        f"{peak['context_tokens']:,} at step {peak['step']:,}."
    )
    if sizes["context_estimated"].any():
        yield "These sizes are estimates."
    if compactions := dossier.session["compactions"]:
        yield f"It was compacted {counted(compactions, 'time')}."


def _efficiency(dossier: Dossier) -> Iterator[str]:
    first, last = (dossier.session[f"{end}_efficiency"] for end in ("initial", "final"))
    if first is None or last is None:
        yield "The trace lacks the counts for this."
    else:
        yield f"Output tokens over context tokens went from {first:.4f} to {last:.4f}."


def _repetition(dossier: Dossier) -> Iterator[str]:
    session = dossier.session
    if session["max_repetition"] is None:
        yield "The trace holds no replies to compare."
        return
    yield f"The highest overlap of a reply with the one before is {session['max_repetition']:.2f}."
    if onset := session["onset_iteration"]:
        yield f"Repetition begins at step {onset:,}."


def _tools(dossier: Dossier) -> Iterator[str]:
    largest = dossier.tools.sort(pl.col("output_tokens").fill_null(0), "tool_name", descending=True)
    for tool in largest.head(_TOOLS_NAMED).to_dicts():
        failed = f", {tool['errors']:,} failed" if tool["errors"] else ""
        size = f", {tool['output_tokens']:,} tokens of results" if tool["output_tokens"] else ""
        yield f"- {tool['tool_name']}: {counted(tool['calls'], 'call')}{failed}{size}"


def _diagnosis(
    summary: str, severity: str, episodes: list[Episode], verdicts: list[Verdict]
) -> Iterator[str]:
    yield f"Severity: {severity}. {summary}"
    for each in episodes:
        doubt = "" if each.checked else " (not borne out by the trace)"
        yield f"- {_steps(each)}, {each.kind}{doubt}: {each.cause}{_CONTEXT[each.long_context]}"
        if each.quote:
            yield f"  > {each.quote}"
    for verdict in verdicts:
        finding = f"{_steps(verdict)}, our finding {verdict.kind}"
        yield f"- {finding}: {verdict.verdict}. {verdict.why}".rstrip()


def _steps(span: Episode | Verdict) -> str:
    if span.first_step == span.last_step:
        return "No step" if span.first_step is None else f"Step {span.first_step}"
    return f"Steps {span.first_step}-{span.last_step}"
