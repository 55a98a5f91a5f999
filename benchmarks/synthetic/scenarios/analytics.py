"""A data agent that answers business questions with SQL."""

from itertools import cycle

from ..dice import Dice, fill
from ..model import Action, Turn
from .base import FallibleScenario, Pitfalls

MEASURES = {
    "orders": "net_amount",
    "refunds": "refund_amount",
    "subscriptions": "monthly_fee",
    "shipments": "freight_cost",
    "discounts": "discount_amount",
    "payments": "processing_fee",
}
DIMENSIONS = {
    "region": ("north", "south", "east", "west"),
    "channel": ("web", "app", "partner", "phone"),
    "plan": ("free", "basic", "team", "enterprise"),
    "category": ("garden", "kitchen", "office", "outdoor"),
    "warehouse": ("wh-01", "wh-02", "wh-03", "wh-04"),
    "segment": ("new", "returning", "lapsed", "trade"),
}


def _sql(query: str, result: str, failed: bool = False) -> Action:
    return Action("run_sql", {"query": query}, result, failed)


class Analytics(FallibleScenario):
    agent = "sql-analyst"
    system = (
        "You answer questions from a read-only data warehouse. Aggregate in SQL instead of "
        "fetching rows, check surprising numbers a second way, and name the tables that you used."
    )
    overhead_tokens = 6_200

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.cuts = cycle(dice.shuffled((table, by) for table in MEASURES for by in DIMENSIONS))
        self.leads: list[str] = []
        self.month = dice.pick(("June", "July", "August"))
        self.task = dice.say(
            f"[Gross margin|Net revenue|Profit per order] [fell|came in under forecast] by "
            f"{dice.between(3, 14)}% in {self.month}. [Find out why.|Where did the money go?]"
        )

    def episode(self) -> list[Turn]:
        say = self.dice.say
        table, dimension = next(self.cuts)
        measure, value = MEASURES[table], self.dice.pick(DIMENSIONS[dimension])
        self.leads.append(f"{table} with {dimension} '{value}'")
        splitting = say(
            f"[Splitting|Breaking down] {table} by {dimension} [should|will] show whether the "
            "[change|drop] is [broad|general] or [comes from one group|local].",
            f"[Could|Might] {measure} [be the cause|account for it]? A weekly [view|series] per "
            f"{dimension} [would reveal a step|makes a shift easy to see].",
            f"[I have not ruled out|Still unexamined:|Another candidate is] {dimension} in {table}"
            f", [so that comes next|which is cheap to test].",
        )
        checking = say(
            f"'{value}' [stands out|moves most|looks odd]. [Before I trust that|To be sure], I "
            f"[will look at|want] its largest {table}, since [outliers|duplicates] could do it.",
            f"The [swing|gap] for '{value}' [may be|could be] [a loading fault|a handful of rows] "
            f"and not a trend. [Sampling|Listing] the top {measure} values [settles it|will tell].",
        )
        weekly = (
            f"SELECT week, {dimension}, count(*), sum({measure}) FROM {table} "
            "GROUP BY 1, 2 ORDER BY 1, 2"
        )
        sample = self._rows(table, self.size() // 2, value)
        largest = (
            f"SELECT * FROM {table} WHERE {dimension} = '{value}' "
            f"ORDER BY abs({measure} - list_value) DESC LIMIT {len(sample.splitlines()) - 1}"
        )
        return [
            Turn(splitting, _sql(weekly, self._series(dimension, measure))),
            Turn(checking, _sql(largest, sample)),
        ]

    def answer(self, success: bool) -> str:
        if success:
            return (
                f"About {self.dice.between(55, 85)}% of the gap in {self.month} comes from "
                f"{self.dice.pick(self.leads)}. The rest is within the usual weekly variation."
            )
        return f"My best lead is {self.leads[0]}, but the totals do not reconcile with the ledger."

    def pitfalls(self) -> Pitfalls:
        totals = f"ledger_total | mart_total\n{self.dice.between(8000, 9000)}12.40 | 791004.15"
        queries = (
            "SELECT sum(ledger), sum(mart) FROM monthly_close",
            "select sum(ledger), sum(mart) from monthly_close",
            "SELECT SUM(ledger), SUM(mart) FROM monthly_close;",
            "SELECT sum(c.ledger), sum(c.mart) FROM monthly_close c",
            "SELECT sum(ledger), sum(mart) FROM monthly_close WHERE true",
        )
        columns = fill(self.result_size * 2, self._column)
        denied = "ERROR: permission denied for table ledger_lines"
        job = {"job": f"refresh-{self.dice.between(100, 999)}"}
        return Pitfalls(
            subject="the mismatch with the ledger",
            checks=[_sql(query, totals) for query in queries],
            change=Action("refresh_view", {"view": "monthly_close"}, "Already current."),
            broken=_sql("SELECT account, sum(amount) FROM ledger_lines GROUP BY 1", denied, True),
            reference=Action("read_file", {"path": "models/schema.yml"}, columns),
            poll=Action("job_status", job, "state: pending, progress: 0%", wait_seconds=60),
        )

    def dump(self, characters: int) -> Turn:
        table, week = self.dice.pick(list(MEASURES)), self.dice.between(22, 35)
        text = self.dice.say(
            f"[Totals|Aggregates] [hide|may mask] the detail. I will [pull|fetch] every row of "
            f"{table} for week {week} and [read through them|look for the pattern by eye]."
        )
        rows = self._rows(table, characters, "standard")
        return Turn(text, _sql(f"SELECT * FROM {table} WHERE week = {week}", rows))

    def page(self, number: int) -> Action:
        rows = self._rows("refunds", self.size() // 2, "disputed")
        return Action("fetch_more", {"cursor": "disputed_refunds"}, rows)

    def _series(self, dimension: str, measure: str) -> str:
        weeks = min(max(self.size() // 130, 2), 36)
        rows = [f"week | {dimension} | count | {measure}"]
        for week in range(37 - weeks, 37):
            for value in DIMENSIONS[dimension]:
                count = self.dice.between(180, 260)
                rows.append(f"2026-W{week:02} | {value} | {count} | {count * 42}.00")
        return "\n".join(rows)

    def _rows(self, table: str, characters: int, group: str) -> str:
        def row() -> str:
            customer, amount = self.dice.between(1000, 1999), self.dice.between(5, 99)
            note = self.dice.say("[settled|settled|open], loaded by the [nightly|hourly] import")
            return f"C-{customer} | {group} | {amount}.00 | EUR | {note}"

        return f"customer | group | {MEASURES[table]} | currency | note\n" + fill(characters, row)

    def _column(self) -> str:
        table, dimension = self.dice.pick(list(MEASURES)), self.dice.pick(list(DIMENSIONS))
        return self.dice.say(
            f"- name: {table}.{dimension}_[code|label|group]\n  description: The {dimension} "
            "[when the row was created|at the last month end], [never null|null before 2024]."
        )
