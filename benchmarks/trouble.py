"""Measure turns, the score and the flags, with each team left out of the fitting in turn."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.quality import print_table
from benchmarks.wording.corpus import CHECKS, EXAMPLES, LABELS, TEAMS, Team, read_teams, written
from benchmarks.wording.fitting import fitted
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.llm.tokens import prepare_counter
from ctxrot_pipeline.stages.analyse.order import ledger_of, with_findings
from ctxrot_pipeline.stages.read.batch import measure
from ctxrot_pipeline.stages.read.rows import RowBuffer
from ctxrot_pipeline.stages.read.signs import readings
from ctxrot_pipeline.stages.read.signs.classifier import Classifiers, shipped
from ctxrot_pipeline.stages.read.signs.readings import LIKELY
from ctxrot_pipeline.stages.read.signs.turns import Turn

_TROUBLED_FROM = 2
_TOP = 20
_RANKINGS = {"`rot_score`": "rot_score", "Steps": "steps", "User turns": "user_turns"}


def analysed(team: Team, classifiers: Classifiers) -> AnalysedTables:
    config = RunConfig(tokenizer="chars")
    rows = RowBuffer(config, classifiers)
    for position, session in enumerate(team.sessions):
        rows.add(session, key=f"{position:06x}")
    records = measure(rows.tables(prepare_counter("chars", 0)), config)
    return with_findings(ledger_of(records, config), config)


def with_labels(sessions: pl.DataFrame, traces: Path) -> pl.DataFrame:
    files = [traces / "labels" / name for name in ("trouble.csv", "team-trouble.csv")]
    labels = pl.concat(
        pl.read_csv(file).select("file", troubled=pl.col("trouble") >= _TROUBLED_FROM)
        for file in (*files, LABELS / "trouble-codex-opencode.csv")
    )
    stem = pl.col("source_file").str.extract(r"([^/.]*)[^/]*$")
    names = pl.concat(sessions.with_columns(file=name) for name in (stem, pl.col("session_id")))
    return names.join(labels, on="file").unique("session_key").sort("file")


def read_turns(team: Team, classifiers: Classifiers) -> pl.DataFrame:
    turns = readings.without_requested_output(classifiers, [turn for turn, _ in team.turns])
    columns = {
        "push_back": readings.push_back(classifiers, turns),
        "wrong": [is_wrong for _, is_wrong in team.turns],
    }
    return pl.DataFrame(columns, {"push_back": pl.Float64, "wrong": pl.Boolean})


def turn_figures(turns: pl.DataFrame) -> list[object]:
    wrong, likely = turns["wrong"], turns["push_back"] >= LIKELY
    precision = average_precision_score(wrong, turns["push_back"])
    return [
        f"{wrong.sum()} of {turns.height}",
        f"{precision:.2f}",
        f"{(wrong & likely).sum()} of {likely.sum()}",
    ]


def session_figures(sessions: pl.DataFrame) -> list[object]:
    troubled, flagged = sessions["troubled"], sessions["flagged"]
    areas = (
        f"{roc_auc_score(troubled, sessions[column].fill_null(0)):.2f}" if troubled.any() else "n/a"
        for column in _RANKINGS.values()
    )
    return [
        f"{troubled.sum()} of {sessions.height}",
        *areas,
        f"{(troubled & flagged).sum()} of {flagged.sum()}",
    ]


def _by_team(table: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    for (name,), rows in table.partition_by("team", as_dict=True).items():
        yield str(name), rows
    yield "All", table


def print_teams(teams: Sequence[Team], left_out: Sequence[str], traces: Path) -> None:
    """Teams that are named together are left out together."""
    examples, turns, sessions = written(EXAMPLES), [], []
    for group in [left_out] if left_out else [[team.name] for team in teams]:
        classifiers = fitted(examples, [team for team in teams if team.name not in group])
        for team in (team for team in teams if team.name in group):
            labelled = with_labels(analysed(team, classifiers).sessions, traces)
            kept = labelled.select("troubled", "flagged", *_RANKINGS.values())
            sessions.append(kept.with_columns(team=pl.lit(team.name)))
            turns.append(read_turns(team, classifiers).with_columns(team=pl.lit(team.name)))
    print_table(
        ["Team", "Turns that push back", "Average precision", "`pushes_back` is true"],
        ([name, *turn_figures(rows)] for name, rows in _by_team(pl.concat(turns))),
    )
    every = pl.concat(sessions)
    print_table(
        ["Team", "Troubled", *(f"AUROC: {name}" for name in _RANKINGS), "Flags true"],
        ([name, *session_figures(rows)] for name, rows in _by_team(every)),
    )
    for name, column in _RANKINGS.items():
        top = every.sort(column, descending=True, nulls_last=True, maintain_order=True).head(_TOP)
        print(f"Troubled among the top {_TOP} by {name}: {top['troubled'].sum()}")


def print_languages() -> None:
    """On examples that were written apart from those that it is fitted on, with no context."""
    rows = []
    for language, sections in written(CHECKS).items():
        lines = [*sections["wrong"], *sections["fine"]]
        turns = [Turn(0, line, line, follows_work=True, follows_edit=True) for line in lines]
        wrong = np.arange(len(lines)) < len(sections["wrong"])
        read = pl.DataFrame({"push_back": readings.push_back(shipped(), turns), "wrong": wrong})
        rows.append([language, *turn_figures(read)])
    print_table(["Language", "Push back", "Average precision", "`pushes_back` is true"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="holds labels/ and each team's folders")
    parser.add_argument("--teams", nargs="+", choices=TEAMS, default=list(TEAMS))
    parser.add_argument("--left-out", nargs="+", default=[], help="measure only these, together")
    options = parser.parse_args()
    print_teams(read_teams(options.traces, options.teams), options.left_out, options.traces)
    print_languages()


if __name__ == "__main__":
    main()
