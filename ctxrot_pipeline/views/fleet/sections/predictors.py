"""Cost, growth and findings by DSPy predictor."""

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.predictors import predictor_figures
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table
from ctxrot_pipeline.views.numbers import dollars, whole

_LISTED = 12
_COLUMNS = [
    Column("Predictor", "name"),
    *map(Column, ("Calls", "Cost", "Mean context")),
    Column("Growth", meaning="mean change from its call before, in the same thread"),
    Column("Findings", meaning="those that begin at one of its calls"),
    Column("Waste"),
]


def by_predictor(run: Run) -> Section | None:
    tables = run.tables
    figures = predictor_figures(tables.scan("steps"), tables.sessions, tables.findings.lazy())
    if figures.is_empty():
        return None
    rows = [
        [
            f"{row['predictor']} (judge)" if row["is_judge"] else row["predictor"],
            whole(row["calls"]),
            dollars(row["cost_usd"]),
            *(whole(row[name]) for name in ("mean_context", "growth", "findings")),
            dollars(row["wasted_usd"] if row["findings"] else 0),
        ]
        for row in figures.head(_LISTED).to_dicts()
    ]
    more = figures.height - len(rows)
    footnote = f"{counted(more, 'cheaper predictor')} not shown." if more else None
    introduction = "Each call counts under the predictor that made it."
    return Section("By predictor", introduction, Table(_COLUMNS, rows, footnote))
