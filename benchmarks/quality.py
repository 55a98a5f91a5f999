"""Measure the findings, the score and the rot curve, beside simple baselines."""

import argparse
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.simulated_fleets import simulated_steps
from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.api import PipelineResult
from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.stages.fleet.rot_curve import compared_steps, curve_of

_FLEETS = 200
_RESAMPLES = 2_000
_LENGTH_BANDS = 5


def print_table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    titles = list(titles)
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def repeats(run: PipelineResult, labels: Path) -> None:
    calls = run.tool_calls.group_by("session_key", "step").agg(
        exact=pl.struct("tool_name", "arguments_hash").hash().sum()
    )
    rules = {
        "`repeats_previous`": pl.col("repeats_previous"),
        "Exact match": pl.col("exact") == pl.col("exact").shift().over("session_key"),
        "0.4 rule": pl.col("ngram_jaccard") > Thresholds().repetition,
    }
    steps = (
        run.steps.join(calls, on=("session_key", "step"), how="left", maintain_order="left")
        .with_columns(rule.fill_null(False).alias(name) for name, rule in rules.items())
        .join(run.sessions.select("session_key", "session_id", "agent"), on="session_key")
        .join(pl.read_csv(labels).rename({"repeats_previous": "label"}), on=("session_id", "step"))
    )

    def scores(group: pl.DataFrame, rule: str) -> str:
        hits, said, real = (
            int(each.sum()) for each in (group[rule] & group["label"], group[rule], group["label"])
        )
        if not said:
            return f"{'0.00' if real else 'n/a'} (none found)"
        return f"{2 * hits / (said + real):.2f} ({hits / said:.2f}, {hits / max(real, 1):.2f})"

    groups = {("All",): steps} | dict(sorted(steps.partition_by("agent", as_dict=True).items()))
    print_table(
        ["Agent", "Steps", "Repeats", *(f"{rule}: F1 (precision, recall)" for rule in rules)],
        (
            [name, g.height, g["label"].sum(), *(scores(g, r) for r in rules)]
            for (name,), g in groups.items()
        ),
    )


def ranking(run: PipelineResult) -> None:
    sessions = run.sessions.drop_nulls("success").sort("session_key")
    resolved = sessions.filter("success")
    looping = resolved.join(run.findings.filter(kind="loop"), on="session_key", how="semi")
    print(
        f"\nFlagged: {sessions['flagged'].sum()} of {sessions.height}, of which "
        f"{sessions.filter('flagged', ~pl.col('success')).height} failed. "
        f"Resolved runs with a loop: {looping.height} of {resolved.height}."
    )
    rule = (pl.col("max_repetition") > Thresholds().repetition).cast(pl.Int64)
    rankers = {
        "`rot_score`": pl.col("rot_score"),
        "0.4 rule": rule,
        "Steps": pl.col("steps"),
        "Peak context": pl.col("peak_context_tokens"),
        "Total output": pl.col("output_tokens"),
        "`rot_score` less the 0.4 rule": None,
    }
    failed = ~sessions["success"].to_numpy()
    band = ((sessions["steps"].rank("min") - 1) * _LENGTH_BANDS // sessions.height).to_numpy()
    pairs = np.outer(failed, ~failed) * 1.0
    # How often each run is drawn: once for the figure itself, then in each resample.
    drawn = np.random.default_rng(0).multinomial(
        failed.size, [1 / failed.size] * failed.size, _RESAMPLES
    )
    drawn = np.vstack([np.ones(failed.size), drawn])

    def aurocs(ranker: pl.Expr, among: np.ndarray) -> np.ndarray:
        value = sessions.select(ranker.fill_null(0).cast(pl.Float64)).to_series().to_numpy()
        wins = (np.sign(np.subtract.outer(value, value)) + 1) / 2
        return np.asarray((drawn @ (wins * among) * drawn).sum(1) / (drawn @ among * drawn).sum(1))

    def cell(ranker: pl.Expr | None, among: np.ndarray) -> str:
        values = (
            aurocs(pl.col("rot_score"), among) - aurocs(rule, among)
            if ranker is None
            else aurocs(ranker, among)
        )
        low, high = np.quantile(values[1:], [0.025, 0.975])
        return f"{values[0]:.2f} ({low:.2f} to {high:.2f})"

    similar = pairs * np.equal.outer(band, band)
    print_table(
        ["Ranking", "AUROC for failure", "Among runs of similar length"],
        ([name, cell(ranker, pairs), cell(ranker, similar)] for name, ranker in rankers.items()),
    )


def pooled_says_rot(steps: pl.DataFrame) -> bool:
    """The naive test: all steps above the median context against all below, as if independent."""
    is_high = pl.col("context_tokens") > pl.col("context_tokens").median()
    high, low = (steps.filter(half)["errors"].to_numpy() for half in (is_high, ~is_high))
    return bool(
        high.mean() - low.mean() > 1.96 * math.sqrt(high.var() / high.size + low.var() / low.size)
    )


def simulations() -> None:
    rows = []
    for name, factor, limit in (
        ("No rot", 1, None),
        ("Errors double late", 2, None),
        ("No rot, but agents give up at their 5th error", 1, 5),
    ):
        fleets = [
            compared_steps(simulated_steps(seed, factor, gives_up_at=limit), Thresholds())
            for seed in range(_FLEETS)
        ]
        ours = sum(curve_of(fleet, Thresholds()).verdict == "rot" for fleet in fleets)
        rows.append(
            [name, f"{ours} of {_FLEETS}", f"{sum(map(pooled_says_rot, fleets))} of {_FLEETS}"]
        )
    print_table(["Simulated fleets", "Our verdict is `rot`", "Pooling steps says rot"], rows)


def accounting(runs: dict[str, PipelineResult]) -> None:
    billed = pl.sum_horizontal("context_tokens", "output_tokens")
    shares = (pl.col("wasted_tokens") / billed, pl.col("wasted_usd") / pl.col("cost_usd"))

    unexplained = pl.col("tokens").filter(part="unexplained").sum() / pl.col("tokens").sum()

    def row(name: str, run: PipelineResult) -> list[object]:
        sessions = run.sessions
        largest = sessions.select(share.fill_nan(None).max() for share in shares).row(0)
        return [
            name,
            sessions["compactions"].sum(),
            *("n/a" if s is None else f"{s:.0%}" for s in largest),
            f"{run.spend.select(unexplained).item():.1%}",
        ]

    print_table(
        ["Traces", "Compactions", "Most waste in a session: tokens", "Dollars", "Unexplained"],
        (row(name, run) for name, run in runs.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "traces",
        type=Path,
        help="holds labelled-repeats/, swe-bench/, claude-code-long/ and labels/",
    )
    traces = parser.parse_args().traces
    with tempfile.TemporaryDirectory() as output:
        runs = {
            name: run_pipeline(traces / name, output, outcomes=outcomes)
            for name, outcomes in (
                ("labelled-repeats", None),
                ("swe-bench", traces / "labels" / "swe-bench.csv"),
                ("claude-code-long", None),
            )
        }
    repeats(runs["labelled-repeats"], traces / "labels" / "labelled-repeats.csv")
    ranking(runs["swe-bench"])
    simulations()
    accounting(runs)


if __name__ == "__main__":
    main()
