"""The page of the tables and their columns."""

from ctxrot_pipeline.core.tables import DECLARED, declarations
from docs.generate import table

INTRODUCTION = """# Tables

Each is a file `tables/NAME.parquet` in the [output](../report.md#the-output-folder).
Null means unknown, and times
are in UTC."""


def page() -> str:
    parts = [INTRODUCTION]
    for name, declared in DECLARED.items():
        rows = [(f"`{column}`", *words) for column, words in declarations(name).items()]
        parts += [f"## {name}", declared["about"], table(("Column", "Type", "Meaning"), rows)]
    return "\n\n".join(parts)
