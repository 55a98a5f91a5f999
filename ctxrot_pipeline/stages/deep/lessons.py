"""The causes that a model found sessions to share, as lessons."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl
import xxhash

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import Tables, known_sum
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.advice.lessons.choosing import without_text
from ctxrot_pipeline.stages.advice.lessons.lines import instruction_files, line_for_diagnosis
from ctxrot_pipeline.stages.deep.diagnosis import (
    Conclusion,
    Diagnosis,
    Episode,
    EpisodeId,
    SharedCause,
)
from ctxrot_pipeline.stages.deep.saved import TablesOf
from ctxrot_pipeline.stages.fleet.summary import Example, Lesson


def checked_episodes(diagnoses: Iterable[Diagnosis]) -> dict[EpisodeId, Episode]:
    """The latest diagnoses come first. Of two episodes on the same steps, the worse one stands."""
    episodes: dict[EpisodeId, Episode] = {}
    for diagnosis in sorted(diagnoses, key=lambda each: each.created_at, reverse=True):
        for each in diagnosis.episodes:
            if each.checked:
                steps = (each.first_step or 0, each.last_step or 0)
                episodes.setdefault(EpisodeId(diagnosis.content_key or "", *steps), each)
    return episodes


def with_shared_causes(
    lessons: list[Lesson],
    conclusion: Conclusion | None,
    diagnoses: Mapping[str, Diagnosis],
    shown_tables_of: TablesOf,
    config: RunConfig,
) -> list[Lesson]:
    """All lessons, the dearest first. `diagnoses` goes by session key.

    A cause keeps only the episodes of sessions that are still in the input, and unchanged.
    """
    if conclusion is None:
        return lessons
    episodes = checked_episodes(diagnoses.values())
    keys = {diagnosis.content_key: key for key, diagnosis in diagnoses.items()}
    redactor = config.redaction.redactor()
    shared: list[Lesson] = []
    for cause in conclusion.causes:
        own = [
            (keys[each.content_key], episodes[each]) for each in cause.episodes if each in episodes
        ]
        if own:
            tables = shown_tables_of(list(dict.fromkeys(key for key, _ in own)))
            lesson = _lesson(cause, own, tables, len(diagnoses), redactor)
            if any(each.id == lesson.id for each in shared):
                lesson = replace(lesson, id=f"{lesson.id}-{len(shared)}")
            shared.append(lesson if config.shows_text else without_text(lesson))
    if not shared:
        return lessons
    return sorted([*lessons, *shared], key=lambda each: (-(each.usd or 0), -each.tokens))


def _lesson(
    cause: SharedCause,
    episodes: list[tuple[str, Episode]],
    tables: Tables,
    diagnosed: int,
    redactor: Redactor,
) -> Lesson:
    """The line to paste is our own sentence for the kind. No word of the model's gets into it."""
    within = (
        (pl.col("session_key") == key) & pl.col("step").is_between(each.first_step, each.last_step)
        for key, each in episodes
    )
    steps = tables.steps.filter(pl.any_horizontal(within), ~pl.col("copied"))
    names = dict(tables.sessions.select("session_key", "session_id").iter_rows())
    agents = tables.sessions["agent"].unique().sort().to_list()
    repositories = tables.sessions["repository"].unique()
    repository = repositories[0] if repositories.len() == 1 else None
    places = [
        Example(key, names[key], each.first_step or 0, redactor.text(each.quote))
        for key, each in episodes
    ]
    return Lesson(
        id=xxhash.xxh3_64_hexdigest(f"diagnosis\n{repository}\n{cause.kind}".encode())[:12],
        repository=repository,
        agents=list(filter(None, agents)),
        kind="diagnosis",
        cause=cause.kind,
        example=places[0].evidence,
        worked=None,
        rule=line_for_diagnosis(cause.kind),
        where=instruction_files(agents),
        in_the_file=False,
        ignored=False,
        sessions=len(names),
        sessions_until=diagnosed,
        sessions_since=0,
        occurrences=len(episodes),
        usd=steps.select(known_sum(pl.col("cost_usd")).round(9)).item(),
        tokens=int(steps["context_tokens"].sum()),
        last_seen=steps.select(pl.col("timestamp").max()).item(),
        stopped=False,
        places=places,
        model_says=redactor.text(f"{cause.cause} Change: {cause.change}"),
    )
