"""The tools, MCP servers, skills and memory files that every call paid for, and none used."""

import polars as pl

from ctxrot_pipeline.core.tables import known_sum
from ctxrot_pipeline.stages.fleet.overview import Scan
from ctxrot_pipeline.traces import standing
from ctxrot_pipeline.views.fleet.model import Column, Note, Run, Section, Table
from ctxrot_pipeline.views.numbers import dollars, percent, whole

# In the order of the table, which starts with what users added themselves.
_TYPES = {
    standing.MCP_TOOLS: "MCP server",
    standing.MCP_INSTRUCTIONS: "MCP server",
    standing.MEMORY: "Memory file",
    standing.TOOLS: "Tool",
    standing.SKILLS: "Skill",
    standing.SUB_AGENTS: "Sub-agent type",
}
_KEY = ("type", "item")
_LISTED_OF_A_TYPE = 8
_COLUMNS = [
    Column("Type", "word"),
    Column("Name", "name"),
    Column("Cost"),
    Column("Sessions", meaning="that had it in their context"),
    Column("Tokens", meaning="its size, times the calls that read it"),
]
_MEMORY_NOTE = (
    "A memory file counts as used if the agent named it, or wrote something that it has in "
    "backticks. The agent may have followed its other rules all the same."
)


def never_used(run: Run) -> Section | None:
    items = _items(run)
    unused = items.filter(~pl.col("used"))
    unclear = items.filter(pl.col("used").is_null())
    if items.is_empty():
        return None
    title = "Paid for and never used"
    notes = [_MEMORY_NOTE] if "Memory file" in items["type"] else []
    doubts = [
        Note(
            row["item"], f"The traces can't tell whether this memory file was used: {_amount(row)}."
        )
        for row in unclear.head(_LISTED_OF_A_TYPE).to_dicts()
    ]
    if unused.is_empty():
        said = "Nothing in the standing context is known to be unused."
        return Section(title, said, notes=doubts, folded=True)
    listed = unused.filter(pl.int_range(pl.len()).over("type") < _LISTED_OF_A_TYPE)
    order = pl.Enum(list(dict.fromkeys(_TYPES.values())))
    listed = listed.sort(pl.col("type").cast(order), maintain_order=True)
    if more := unused.height - listed.height:
        notes.insert(0, f"The total includes {more:,} more. All are in messages.parquet.")
    total = unused.select(known_sum(pl.col("usd")).alias("usd"), pl.col("tokens").sum()).row(
        0, named=True
    )
    rows: list[list[str | None]] = [
        [
            row["type"],
            row["item"],
            dollars(row["usd"]),
            whole(row["sessions"]),
            whole(row["tokens"]),
        ]
        for row in listed.to_dicts()
    ]
    footer = ["Total", "", dollars(total["usd"]), "", whole(total["tokens"])]
    bill = run.summary.totals.cost_usd
    share = f", {percent(total['usd'] / bill)} of the bill" if bill and total["usd"] else ""
    introduction = (
        f"Calls read these in their standing context, and no session used them: {_amount(total)}"
        f"{share}. Switch off the ones that you don't need."
    )
    table = Table(_COLUMNS, rows, " ".join(notes) or None, total=footer)
    return Section(title, introduction, table, notes=doubts)


def _amount(row: dict[str, float]) -> str:
    return dollars(row["usd"]) or f"{row['tokens']:,} tokens"


def _items(run: Run) -> pl.DataFrame:
    """The dearest first. `used` is null only where no session can tell."""

    def paid(scan: Scan) -> pl.LazyFrame:
        priced = scan("sessions").select("session_key", is_priced=pl.col("cost_usd").is_not_null())
        return (
            scan("messages")
            .drop_nulls("item")
            .join(priced, on="session_key")
            .with_columns(type=pl.col("piece").replace_strict(_TYPES, default=None))
            .drop_nulls("type")
            .group_by(_KEY)
            .agg(
                pl.col("used").max(),
                sessions=pl.col("session_key").n_unique(),
                tokens=pl.col("carried_tokens").sum(),
                usd=known_sum(pl.col("carried_usd").filter("is_priced")),
            )
        )

    # A sub-agent's file may show that it called a tool, and not that it was offered it.
    names = run.tables.gathered(lambda scan: scan("tool_calls").select("tool_name").unique())
    labels = map(standing.tool_label, names["tool_name"].drop_nulls().unique())
    called = [f"{_TYPES[label.piece]} {label.item}" for label in labels]
    is_called = pl.concat_str(_KEY, separator=" ").is_in(
        pl.Series(called, dtype=pl.String).implode()
    )
    return (
        run.tables.gathered(paid)
        .group_by(_KEY)
        .agg(
            pl.col("used").max(),
            pl.col("sessions").sum(),
            pl.col("tokens").sum().round().cast(pl.Int64),
            usd=known_sum(pl.col("usd")).round(9),
        )
        .with_columns(used=pl.col("used") | is_called)
        .filter(pl.col("tokens") > 0)
        .sort("usd", "tokens", *_KEY, descending=[True, True, False, False], nulls_last=True)
    )
