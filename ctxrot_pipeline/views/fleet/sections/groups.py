"""The totals again, by agent, model, repository, branch, project, purpose, folder and tag."""

import json
from typing import Any

import polars as pl

from ctxrot_pipeline.core.tables import collected, summed_waste, unified
from ctxrot_pipeline.stages.analyse.metrics.usage import usage_totals
from ctxrot_pipeline.stages.fleet.filters import tag_values
from ctxrot_pipeline.stages.fleet.folder_tags import folder_keys
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table, list_anchor
from ctxrot_pipeline.views.numbers import addends, cost_marks, dollars, percent, whole

_LISTED = 12
_COLUMNS = [
    Column("Cost"),
    Column("Sessions"),
    Column("Flagged"),
    Column("Succeeded", meaning="of the sessions whose outcome is known"),
    Column("Calls"),
    Column("Context tokens"),
    Column("Cached", meaning="share of context tokens read from the prompt cache"),
    Column("Per turn", meaning="mean cost of a priced call"),
    Column("Waste", meaning="of those sessions"),
]
_OF_SESSIONS = (
    *("session_key", "wasted_usd", "wasted_tokens", "max_repetition"),
    *("in_rot_figures", "flagged", "success"),
)
# A session counts under several of these, so their rows have no total.
_OVERLAPPING = ("tag",)


def by_agent(run: Run) -> Section | None:
    return _where_they_differ("agent", run, "Each session counts under its agent.")


def by_repository(run: Run) -> Section | None:
    return _where_they_differ("repository", run, "Worktrees count under their repository.")


def by_branch(run: Run) -> Section | None:
    return _where_they_differ(
        "branch", run, "A session counts under the branch of most of its work."
    )


def by_project(run: Run) -> Section | None:
    return _where_they_differ("project", run, "Each project is named as its traces name it.")


def _where_they_differ(key: str, run: Run, introduction: str) -> Section | None:
    """A table of one row would only repeat the totals."""
    sessions = run.tables.sessions
    return _by_session(key, sessions, run, introduction) if sessions[key].n_unique() > 1 else None


def by_purpose(run: Run) -> Section | None:
    if (run.tables.sessions["purpose"] == "run").all():
        return None
    searched = " and ".join(run.config.purposes)
    introduction = f"All are billed, but only {searched} sessions are searched for rot."
    return _by_session("purpose", run.tables.sessions, run, introduction)


def by_folder(run: Run) -> list[Section]:
    """One for each level of `--folder-tags`."""
    sections = []
    for tag in folder_keys(run.config):
        sessions = run.tables.sessions.with_columns(folder=tag_values(run.tables.sessions, tag))
        introduction = "Each session counts under the folder that holds its trace."
        sections.append(_by_session("folder", sessions, run, introduction, tag))
    return list(filter(None, sections))


def by_tag(run: Run) -> Section | None:
    tagged, of_folders = (
        run.tables.sessions.select("tags", *_OF_SESSIONS).drop_nulls("tags"),
        folder_keys(run.config),
    )
    pairs = [
        (text, f"{key}={value}")
        for text in tagged["tags"].unique()
        for key, value in json.loads(text).items()
        if key not in of_folders
    ]
    tags = pl.DataFrame(pairs, {"tags": pl.String, "tag": pl.String}, orient="row")
    return _by_session(
        "tag", tagged.join(tags, on="tags"), run, "A session counts under each of its tags."
    )


def _by_session(
    key: str, sessions: pl.DataFrame, run: Run, introduction: str, tag: str | None = None
) -> Section | None:
    if sessions.is_empty():
        return None
    usage = run.tables.usage.join(sessions.select("session_key", key), on="session_key")
    return _section(key, sessions, usage, introduction, tag)


def by_model(run: Run) -> Section | None:
    usage = run.tables.usage.with_columns(unified(run.tables.usage["model"]))
    sessions = run.tables.sessions.select(_OF_SESSIONS).join(
        usage.select("session_key", "model").unique(), on="session_key"
    )
    introduction = "Each call counts under its own model, so a session can be in several rows."
    return _section("model", sessions, usage, introduction)


def _section(
    key: str, sessions: pl.DataFrame, usage: pl.DataFrame, introduction: str, tag: str | None = None
) -> Section | None:
    """`tag` names the tag whose values the column `key` holds."""
    sessions = sessions.select(key, *_OF_SESSIONS)
    groups = _groups(pl.col(key), sessions, usage)
    if groups.is_empty():
        return None
    rows, more = groups.head(_LISTED).to_dicts(), max(groups.height - _LISTED, 0)
    facet, prefix = ("tag", f"{tag}=") if tag else (key, "")
    links = [row["name"] and list_anchor(**{facet: prefix + row["name"]}) for row in rows]
    if more:
        is_other = ~pl.col(key).is_in(groups["name"].head(_LISTED).implode(), nulls_equal=True)
        others = pl.lit(f"{more:,} more")
        rows += _groups(others, sessions.filter(is_other), usage.filter(is_other)).to_dicts()
        links.append(None)
    (everything,) = rows if len(rows) == 1 else _groups(pl.lit("Total"), sessions, usage).to_dicts()
    has_total = len(rows) > 1 and key not in _OVERLAPPING
    costs, wastes = (
        addends([row[name] for row in rows], everything[name])
        if has_total
        else [dollars(row[name]) for row in rows]
        for name in ("cost_usd", "wasted_usd")
    )
    # A session's waste can't be shared out among its models.
    shown = slice(-1 if key == "model" else None)
    total = _row(everything, dollars(everything["cost_usd"]), dollars(everything["wasted_usd"]))
    table = Table(
        [Column(key.title(), "name"), *_COLUMNS][shown],
        [_row(*each)[shown] for each in zip(rows, costs, wastes, strict=True)],
        bars=[(row["context_tokens"] or 0) / (everything["context_tokens"] or 1) for row in rows],
        links=links,
        total=total[shown] if has_total else None,
    )
    is_folded = groups.height == 1 or key not in ("agent", "purpose", "folder")
    return Section(f"By {tag} {key}" if tag else f"By {key}", introduction, table, folded=is_folded)


def _groups(name: pl.Expr, sessions: pl.DataFrame, usage: pl.DataFrame) -> pl.DataFrame:
    named = (
        sessions.lazy().with_columns(name=name).unique(("name", "session_key"), maintain_order=True)
    )
    of_sessions = named.group_by("name").agg(
        *(total.alias(name) for name, total in summed_waste().items()),
        sessions=pl.len(),
        scored=pl.col("max_repetition").filter("in_rot_figures").count(),
        flagged=pl.col("flagged").sum(),
        judged=pl.col("success").filter("in_rot_figures").count(),
        succeeded=pl.col("success").filter("in_rot_figures").sum(),
    )
    of_usage = usage.lazy().with_columns(name=name).group_by("name").agg(**usage_totals())
    return collected(
        of_sessions.join(of_usage, on="name", how="left", nulls_equal=True)
        .with_columns(pl.col("^(.*_)?calls$").fill_null(0))
        .sort("context_tokens", "name", descending=[True, False], nulls_last=True)
    )


def _row(group: dict[str, Any], cost: str | None, waste: str | None) -> list[str | None]:
    estimated, tokens = group["estimated_calls"] > 0, whole(group["wasted_tokens"])
    marks = cost_marks(group["unpriced_calls"] + group["floor_calls"], group["cost_estimated"])
    return [
        group["name"],
        marks + cost if cost else dollars(None, group["unpriced_calls"]),
        whole(group["sessions"]),
        whole(group["flagged"]) if group["scored"] else None,
        f"{group['succeeded']:,} of {group['judged']:,}" if group["judged"] else None,
        whole(group["calls"]),
        whole(group["context_tokens"], estimated),
        percent(group["cache_hit_rate"]),
        dollars(group["cost_per_turn_usd"]),
        waste or (tokens and f"{tokens} tokens"),
    ]
