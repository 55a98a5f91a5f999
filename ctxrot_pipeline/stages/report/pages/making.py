"""Which sessions get a page, and making only those that the last run didn't."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.config import MEGABYTE
from ctxrot_pipeline.core.tables import joined
from ctxrot_pipeline.runtime.cache.memo import digest
from ctxrot_pipeline.runtime.workers import packed
from ctxrot_pipeline.stages.analyse.findings.kinds import kinds
from ctxrot_pipeline.stages.fleet.overview import sessions_in_full
from ctxrot_pipeline.stages.fleet.summary import Example
from ctxrot_pipeline.stages.read.texts import affordable, session_texts
from ctxrot_pipeline.stages.report.commands import input_words
from ctxrot_pipeline.stages.report.model import Run
from ctxrot_pipeline.stages.report.packing import packed_json
from ctxrot_pipeline.stages.report.pages import story
from ctxrot_pipeline.stages.report.pages.excerpts import Excerpts, cited_call
from ctxrot_pipeline.stages.report.pages.timeline import Timelines

MOST_PAGES, MOST_STEPS = 10_000, 500_000
MOST_WITH_TEXT = 150
_STEPS_AT_ONCE = 20_000
# A session's own row and page take as much memory as this many steps.
_STEPS_LIKE_A_SESSION = 3
_STEPS_WITH_TEXT, _STEPS_WITH_TEXT_IF_ASKED_FOR = 60, 2_000
_TABLES_SHOWN = ("steps", "tool_calls", "messages", "findings")
_CHANGED = "its source has changed or gone since it was read"


@dataclass(frozen=True)
class Pages:
    by_key: dict[str, str]
    # The call that each example of the advice is about.
    cited: dict[Example, str | None]


def limit_in_words() -> str:
    return (
        f"A report has pages for the worst and the dearest {MOST_PAGES:,} sessions, "
        f"and for at most {MOST_STEPS:,} steps."
    )


def session_pages(run: Run, order: pl.Series) -> Pages:
    """For the first of these rows of the sessions."""
    steps_before = pl.col("steps").cum_sum() - pl.col("steps")
    sessions = run.sessions[order.head(MOST_PAGES)].filter(steps_before < MOST_STEPS)
    sessions = _with_text_allowed(run, _with_fingerprints(run, sessions))
    prints = dict(sessions.select("session_key", "fingerprint").iter_rows())
    examples = [item.example for item in run.summary.advice if item.example and item.example.call]
    known = {
        key: run.memo.get(("page", own, _examples_of(examples, key))) for key, own in prints.items()
    }
    missing = sessions.filter(
        pl.Series([page is None for page in known.values()], dtype=pl.Boolean)
    )
    unsettled = set()
    # Those with text come together, as they may share sources. The others are in the tables' order.
    missing = missing.sort(
        pl.when(pl.col("no_text").is_not_null()).then("session_key"), maintain_order=True
    )
    sized = ((row, row["steps"] + _STEPS_LIKE_A_SESSION) for row in missing.iter_rows(named=True))
    for rows in packed(sized, _STEPS_AT_ONCE):
        for key, page, is_final in _made(run, rows, examples):
            known[key] = page
            unsettled |= set() if is_final else {key}
    for key in known.keys() - unsettled:
        run.memo.put(("page", prints[key], _examples_of(examples, key)), known[key])
    cited = {
        example: call
        for key in known.keys() & {example.session_key for example in examples}
        for example, call in zip(_examples_of(examples, key), known[key][1], strict=True)
    }
    return Pages({key: page for key, (page, _) in known.items()}, cited)


def _examples_of(examples: list[Example], key: str) -> list[Example]:
    return [example for example in examples if example.session_key == key]


def _with_fingerprints(run: Run, sessions: pl.DataFrame) -> pl.DataFrame:
    """Each stands for all that its session's page is made from."""
    sessions = sessions.with_columns(input=input_words(run)).select(story.SESSION_COLUMNS)
    keys = sessions["session_key"]
    rows = run.memo.remembered(
        ("rows", run.tables_made_by, keys.to_list()), lambda: _row_hashes(run, keys)
    )
    diagnoses = {row["session_key"]: digest(row) for row in run.tables.diagnoses.to_dicts()}
    titles = [kind.title for kind in kinds(run.config).values()]
    shared = digest(titles, run.summary.inputs, run.summary.timezone, run.config.thresholds)
    hashes = zip(keys, sessions.hash_rows(), rows, strict=True)
    prints = [digest(shared, own, diagnoses.get(key)) for key, *own in hashes]
    return sessions.with_columns(fingerprint=pl.Series(prints, dtype=pl.UInt64))


def _row_hashes(run: Run, keys: pl.Series) -> list[int]:
    """For each of these sessions, one hash of its rows in the tables that a page shows."""
    is_wanted = pl.col("session_key").is_in(keys.implode())
    # Halves of hashes, so that their sum can't overflow.
    half = pl.struct(pl.all()).hash() // 2**32
    sessions = keys.to_frame()
    for name in _TABLES_SHOWN:
        hashed = run.tables.scan(name).filter(is_wanted).select("session_key", half=half)
        sums = hashed.group_by("session_key").agg(pl.col("half").sum().alias(f"of_{name}"))
        sessions = joined(sessions, sums.collect(engine="streaming"), "session_key")
    return sessions.hash_rows().to_list()


def _with_text_allowed(run: Run, sessions: pl.DataFrame) -> pl.DataFrame:
    """Adds `no_text`, the reason that a session's text is not shown, and `text_steps`."""
    config, key = run.config, pl.col("session_key")
    is_focus = key == (config.focus or "")
    wanted = sessions.filter("has_content", config.report.content).head(MOST_WITH_TEXT)
    keys, limit = wanted["session_key"].to_list(), config.limits.excerpt_bytes

    def within_limit() -> list[str]:
        if not keys:
            return []
        tables = run.aliases.undone(
            sessions_in_full(run.tables.folder, keys, ("sessions", "steps"))
        )
        return affordable(tables, keys, config)

    allowed = run.memo.remembered(("text", wanted["fingerprint"].to_list(), limit), within_limit)
    reasons = {
        "this report was made with --no-content": pl.lit(not config.report.content),
        "its trace holds none": ~pl.col("has_content"),
        f"a report quotes only the worst and the dearest {MOST_WITH_TEXT} sessions": ~key.is_in(
            wanted["session_key"].implode()
        ),
        f"a run reads at most {limit / MEGABYTE:g} MB again for excerpts (limits.excerpt_mb), "
        "and its source did not fit in what was left": ~is_focus
        & ~key.is_in(pl.Series(allowed, dtype=pl.String).implode()),
    }
    return sessions.with_columns(
        no_text=pl.coalesce(pl.when(holds).then(pl.lit(why)) for why, holds in reasons.items()),
        text_steps=pl.when(is_focus)
        .then(_STEPS_WITH_TEXT_IF_ASKED_FOR)
        .otherwise(_STEPS_WITH_TEXT),
    ).with_columns(fingerprint=pl.struct("fingerprint", "no_text", "text_steps").hash())


def _made(
    run: Run, sessions: list[story.Row], examples: list[Example]
) -> Iterator[tuple[str, tuple[str, list[str | None]], bool]]:
    """Each key, with its page and its cited calls, and whether they may be used again."""
    keys = [each["session_key"] for each in sessions]
    tables = sessions_in_full(
        run.tables.folder, keys, (*_TABLES_SHOWN, "sessions", "file_accesses")
    )
    readable = [each["session_key"] for each in sessions if not each["no_text"]]
    texts = session_texts(run.aliases.undone(tables), readable, run.config) if readable else {}
    timelines, redactor = Timelines(tables, run.config), run.config.redaction.redactor()
    stories = story.Stories(run, tables)
    for session in sessions:
        key = session["session_key"]
        own, text = _examples_of(examples, key), texts.get(key)
        page = stories.of(session)
        page.steps, page.calls = timelines.of(key)
        cited: list[str | None] = [None] * len(own)
        is_lost = text is not None and not text.places and session["steps"] > 0
        if text and text.places:
            excerpts = Excerpts(text, timelines.outline(key), redactor)
            evidence = list(map(excerpts.evidence, stories.findings(key)))
            page.text = excerpts.around(
                evidence, [each.step for each in own], session["text_steps"]
            )
            page.evidence = evidence
            cited = [cited_call(text, each, redactor) for each in own]
        page.no_text = _CHANGED if is_lost else session["no_text"]
        yield key, (packed_json(page), cited), not is_lost
