"""Measure the score, the flags and the findings against model-labelled sessions."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality import print_table
from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.api import PipelineResult
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.stages.analyse.findings.kinds import BUILT_IN
from ctxrot_pipeline.stages.read.texts import session_texts

_LABELS = Path(__file__).parent / "labels"
_FOLDERS = (
    *("claude-code-long", "claude-code-team", "claude-code-projects", "codex", "opencode"),
    *("swe-bench", "tau-airline", "labelled-repeats"),
)
_DRAWN, _STEPS_SHOWN = 60, 16


def ranking(sessions: pl.DataFrame, title: str) -> None:
    troubled = (sessions["trouble"] >= 2).to_numpy()
    flagged = sessions["flagged"].to_numpy()
    print(
        f"\n{title}: {troubled.sum()} of {troubled.size} are troubled. "
        f"{flagged.sum()} are flagged, of which {(flagged & troubled).sum()} are troubled."
    )

    def row(name: str, column: str) -> list[object]:
        value = sessions[column].fill_null(0).cast(pl.Float64).to_numpy()
        wins = (np.sign(np.subtract.outer(value[troubled], value[~troubled])) + 1) / 2
        return [name, f"{wins.mean():.2f}", troubled[np.argsort(-value, kind="stable")[:10]].sum()]

    rankers = {"`rot_score`": "rot_score", "Steps": "steps", "Cost": "cost_usd"}
    print_table(["Ranking", "AUROC", "Troubled in the top ten"], (row(*r) for r in rankers.items()))


def drawn(run: PipelineResult, seed: int) -> pl.DataFrame:
    """At random, taking each kind in turn, so that rare kinds are judged too."""
    named = run.findings.join(run.sessions.select("session_key", "session_id"), on="session_key")
    return (
        named.sort("session_key", "first_step", "kind", "last_step", "call")
        .sample(fraction=1, shuffle=True, seed=seed)
        .sort(pl.int_range(pl.len()).over("kind"), maintain_order=True)
        .head(_DRAWN)
    )


def sheet(run: PipelineResult, findings: pl.DataFrame) -> str:
    """What a reader needs to judge each finding: its claim, and its steps."""
    texts = session_texts(run, findings["session_key"].unique().to_list(), RunConfig())
    lines, meanings = [], {kind.name: kind.meaning for kind in BUILT_IN}

    def cut(text: str | None, length: int) -> str:
        flat = " ".join((text or "").split())
        return (
            flat if len(flat) <= length else f"{flat[: length // 2]} [...] {flat[-length // 2 :]}"
        )

    for each in findings.to_dicts():
        key, first, last = each["session_key"], each["first_step"], each["last_step"]
        lines.append(f"\n## {each['session_id']},{each['kind']},{first}")
        lines.append(f"This kind means: {meanings[each['kind']]}.")
        lines.append(f"{each['tool_name'] or ''} {each['path'] or ''}: {each['evidence']}")
        steps = run.steps.filter(
            pl.col("step").is_between(first - 1, last), session_key=key, thread=each["thread"]
        )
        turns = run.messages.filter("is_turn", session_key=key)["entered_step"].implode()
        if steps.height > _STEPS_SHOWN:
            is_turn = pl.col("step").is_in(turns) | (pl.col("step") + 1).is_in(turns)
            steps = steps.filter(
                is_turn | pl.col("tool_failed") | pl.col("step").is_in([first, last])
            )
        for row in steps.to_dicts():
            piece, number = texts[key].places[row["step"]]
            said = (m for m in piece.messages if m.role == "user" and m.entered_step == number)
            lines += (f"USER: {cut(message.text, 400)}" for message in said)
            step = piece.steps[number - 1]
            lines.append(
                f"{row['step']} at {str(row['timestamp'])[11:19]}, read {row['context_tokens']}, "
                f"{row['cache_read_tokens']} from the cache: {cut(step.text, 200)}"
            )
            lines += (
                f"  {call.name} {cut(call.arguments_text(), 240)} -> "
                f"({len(call.output or '')} characters) {cut(call.output, 200)}"
                for call in step.tool_calls[:6]
            )
    return "\n".join(lines)


def verdicts(run: PipelineResult) -> None:
    """All labels count, so that dropping a false finding afterwards doesn't mend the figure."""
    named = run.findings.join(run.sessions.select("session_key", "session_id"), on="session_key")
    labels = pl.read_csv(_LABELS / "findings.csv")
    gone = labels.join(named, on=("session_id", "kind", "first_step"), how="anti")
    print(f"\nOf {labels.height} labelled findings, {gone.height} are no longer made.")
    groups = {("All",): labels} | dict(sorted(labels.partition_by("kind", as_dict=True).items()))
    words = ("right", "arguable", "wrong")
    print_table(
        ["Kind", "True", "Arguable", "False"],
        ([kind, *((g["label"] == word).sum() for word in words)] for (kind,), g in groups.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help=f"holds labels/, {', '.join(_FOLDERS)}")
    parser.add_argument("--draw", type=int, metavar="SEED", help="print findings to label instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as output:
        run = run_pipeline(
            [options.traces / name for name in _FOLDERS], output, policies="recorded"
        )
    if options.draw is not None:
        print(sheet(run, drawn(run, options.draw)))
        return
    stem = pl.col("source_file").str.extract(r"([^/.]*)[^/]*$")
    sessions = run.sessions.with_columns(
        file=pl.when(format="claude-code").then(stem).otherwise("session_id")
    )
    for title, labels in {
        "Claude Code": options.traces / "labels" / "trouble.csv",
        "Codex and OpenCode": _LABELS / "trouble-codex-opencode.csv",
    }.items():
        ranking(sessions.join(pl.read_csv(labels), on="file").sort("file"), title)
    verdicts(run)
    spend = run.spend.join(sessions.select("session_key", "format"), on="session_key")
    shares = (
        (pl.col("tokens").filter(part=part).sum() / pl.col("tokens").sum()).round(3).alias(part)
        for part in ("standing", "unexplained")
    )
    rows = spend.group_by("format").agg(shares).sort("format").rows()
    print_table(
        ["Format", "Standing", "Unexplained"], ([f, f"{s:.1%}", f"{u:.1%}"] for f, s, u in rows)
    )


if __name__ == "__main__":
    main()
