"""Advice that no replay can price: from findings of waste, and from trouble."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import STEP_KEY, joined, known_sum
from ctxrot_pipeline.policies.levers import agent_named, agents, habits
from ctxrot_pipeline.stages.advice.savings import Spending, dearest_first
from ctxrot_pipeline.stages.analyse.findings.blocked import BLOCKED
from ctxrot_pipeline.stages.analyse.findings.cache import CACHE_BREAK, MODEL_SWITCH
from ctxrot_pipeline.stages.analyse.findings.errors import FAILED_RETRY
from ctxrot_pipeline.stages.analyse.findings.kinds import BUILT_IN, kinds
from ctxrot_pipeline.stages.analyse.findings.loops import LOOP, POLLING
from ctxrot_pipeline.stages.analyse.findings.model import commonest
from ctxrot_pipeline.stages.analyse.ledger.conversations import IN_CONVERSATION
from ctxrot_pipeline.stages.fleet.overview import Overview, Scan
from ctxrot_pipeline.stages.fleet.summary import Advice

TROUBLE = "trouble"

_RECURS_FROM = 3
_ABOUT_ONE_CALL = (LOOP.name, POLLING.name, FAILED_RETRY.name)
# Their remedies are things for the user to do, which no lever covers.
_ABOUT_HABITS = (CACHE_BREAK.name, MODEL_SWITCH.name)
_GROUPS_AT_MOST = 20
_RISK = "The figure is not replayed: it is the most that this could have saved."


@dataclass(frozen=True)
class FindingsAdvice:
    tables: Overview
    spending: Spending
    config: RunConfig

    def items(self) -> Iterator[Advice]:
        findings = self._with_agents(self.tables.findings).rename(
            {"wasted_usd": "saved_usd", "wasted_tokens": "saved_tokens", "first_step": "step"}
        )
        yield from self._of_waste(findings.filter(~pl.col("is_trouble")))
        yield from map(self._of_trouble, _dearest_groups(findings.filter("is_trouble"), "agent"))

    def _of_waste(self, findings: pl.DataFrame) -> Iterator[Advice]:
        signature, kind = pl.col("signature"), pl.col("kind")
        sessions = pl.col("session_key").n_unique().over("agent", kind, signature)
        recurs = kind.is_in(_ABOUT_ONE_CALL) & (sessions >= _RECURS_FROM)
        # The other built-in kinds of finding are covered by the levers and policies.
        is_own_loop = ~pl.col("agent").is_in(list(agents())).fill_null(False)
        findings = findings.filter(
            pl.col("remedy").is_not_null(),
            kind.is_in(list(habits().instructions))
            | (kind.is_in(list(habits().code)) & is_own_loop)
            | kind.is_in(_ABOUT_HABITS)
            | ~kind.is_in([each.name for each in BUILT_IN]),
        ).with_columns(recurs=recurs.fill_null(False))
        for group in _dearest_groups(findings, "agent", "kind", "cause", "tool_name", "recurs"):
            first = group.row(0, named=True)
            about = kinds(self.config)[first["kind"]]
            times = "once" if group.height == 1 else counted(group.height, "time")
            reason = f"{about.meaning.capitalize()}. Found {times} in {_sessions(group)}."
            title = ": ".join([about.advice, *_subjects(group)])
            yield self._item(group, about.name, [about.name], title, reason, first["remedy"])

    def _of_trouble(self, episodes: pl.DataFrame) -> Advice:
        # An agent that could not check its work is not helped by being told to check it.
        was_blocked = pl.col("cause").eq_missing(BLOCKED.name)
        episodes = episodes.with_columns(
            kind=pl.when(was_blocked).then(pl.lit(BLOCKED.name)).otherwise("kind")
        )
        by_kind = episodes.group_by("kind", maintain_order=True).agg(
            pl.col("saved_usd", "saved_tokens").sum()
        )
        names = dearest_first(by_kind, "saved_usd", "saved_tokens")["kind"].to_list()[:2]
        about = kinds(self.config)[names[0]]
        sentences = [f"{counted(episodes.height, 'episode')} of trouble in {_sessions(episodes)}."]
        is_own = pl.col("agent").eq_missing(episodes["agent"][0])

        def contexts(scan: Scan) -> pl.LazyFrame:
            own = scan("sessions").filter(is_own)
            steps = scan("steps").filter(IN_CONVERSATION)
            return steps.join(own, on="session_key", how="semi").select("context_tokens")

        starts = self.tables.gathered(
            lambda scan: scan("steps").join(episodes.lazy(), on=STEP_KEY).select("context_tokens")
        )
        if start := starts.to_series().quantile(0.5):
            usual = self.tables.gathered(contexts).to_series().quantile(0.5) or 0
            if start > usual:
                sentences.append(
                    f"They begin at a median of {start:,.0f} tokens of context, "
                    f"against {usual:,.0f} for all calls."
                )
        sentences += self._culprits(episodes)
        remedy = episodes.filter(kind=about.name)["remedy"][0]
        return self._item(episodes, TROUBLE, names, about.advice, " ".join(sentences), remedy)

    def _culprits(self, episodes: pl.DataFrame) -> Iterator[str]:
        """The command that fails, and the file that is edited, in most of the episodes."""
        scattered = [kind.name for kind in kinds(self.config).values() if kind.is_scattered]
        within = (
            episodes.with_row_index("episode")
            .filter(~pl.col("kind").is_in(scattered))
            .select("episode", "session_key", step=pl.int_ranges("step", pl.col("last_step") + 1))
            .explode("step")
            .lazy()
        )
        failed = ("tool_calls", pl.col("failed"), pl.coalesce("program", "tool_name"))
        is_edit = pl.col("effect") == Effect.WRITE.value
        edited = ("file_accesses", is_edit, pl.col("path").str.extract(r"([^/]+)$"))

        def pairs(table: str, counts: pl.Expr, name: pl.Expr) -> pl.DataFrame:
            return self.tables.gathered(
                lambda scan: (
                    scan(table)
                    .filter(counts)
                    .join(within, on=STEP_KEY)
                    .select("episode", name=name)
                    .drop_nulls()
                    .unique()
                )
            )

        for source, verb in ((failed, "A call of {} fails"), (edited, "The file {} is edited")):
            top = pairs(*source).filter(pl.col("name") == commonest("name"))
            if top.height >= 2:
                yield f"{verb.format(top['name'][0])} in {top.height:,} of them."

    def _item(
        self,
        rows: pl.DataFrame,
        setting: str,
        names: list[str],
        title: str,
        reason: str,
        remedy: str,
    ) -> Advice:
        first, redacted = rows.row(0, named=True), self.config.redaction.redactor().text
        lines = [habits().instructions[name] for name in names if name in habits().instructions]
        # The loop guard watches tool calls, and no bare replies.
        has_code = names[0] in habits().code and (names[0] != LOOP.name or first["tool_name"])
        if first["agent"] not in agents() and has_code:
            snippet, where = habits().code[names[0]], f"{remedy} In your agent's code, for example:"
        elif lines:
            snippet, where = (
                "\n".join(lines),
                f"Add this to {agent_named(first['agent']).instructions}.",
            )
        else:
            snippet, where = "", remedy
        saved = rows.group_by("session_key").agg(
            known_sum(pl.col("saved_usd")).alias("saved_usd"), pl.col("saved_tokens").sum()
        )
        evidence = redacted(": ".join(filter(None, (first["path"], first["evidence"]))))
        return Advice(
            **self.spending.figures(saved.sort("session_key"), first["agent"]),
            setting=setting,
            value=names[0] if setting == TROUBLE else first["tool_name"] or "true",
            snippet=snippet,
            basis="findings",
            title=title,
            reason=redacted(reason),
            where=where,
            risk=_RISK,
            at_most=True,
            example=self.spending.example(
                first["session_key"], first["step"], evidence, first["call"]
            ),
        )

    def _with_agents(self, table: pl.DataFrame) -> pl.DataFrame:
        return joined(table, self.tables.sessions.select("session_key", "agent"), "session_key")


def _dearest_groups(rows: pl.DataFrame, *key: str) -> list[pl.DataFrame]:
    """The groups that cost most, each with its dearest row first."""
    rows = dearest_first(rows, "saved_usd", "saved_tokens")
    sums = rows.group_by(key, maintain_order=True).agg(pl.col("saved_usd", "saved_tokens").sum())
    chosen = dearest_first(sums, "saved_usd", "saved_tokens").head(_GROUPS_AT_MOST)
    kept = rows.join(chosen, on=key, how="semi", nulls_equal=True, maintain_order="left")
    return kept.partition_by(key, maintain_order=True)


def _subjects(group: pl.DataFrame) -> Iterator[str]:
    """All that sets the group apart from others of its kind, so that no two share a title."""
    first = group.row(0, named=True)
    if first["cause"]:
        yield first["cause"].replace("_", " ")
    if (tool := first["tool_name"]) and first["recurs"]:
        count = group["signature"].n_unique()
        yield f"one {tool} call" if count == 1 else f"{count:,} {tool} calls"
    elif tool:
        yield tool


def _sessions(rows: pl.DataFrame) -> str:
    return counted(rows["session_key"].n_unique(), "session")
