"""The deep analysis of a run's flagged sessions."""

from ctxrot_pipeline.caller import Caller
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.deep.plan import flagged_sessions
from ctxrot_pipeline.deep.results import deep_summary, diagnoses_table
from ctxrot_pipeline.examination import examine
from ctxrot_pipeline.overview import sessions_in_full
from ctxrot_pipeline.stages.table_files import TableFiles
from ctxrot_pipeline.summary import DeepRun
from ctxrot_pipeline.tables import read_table
from ctxrot_pipeline.workspace import DIAGNOSES_FOLDER


def examine_flagged(config: RunConfig, caller: Caller, files: TableFiles) -> DeepRun:
    workspace = files.workspace
    flagged = flagged_sessions(read_table(workspace.tables, "sessions"))
    worst = flagged["session_key"].head(config.deep.max_sessions).to_list()
    tables = sessions_in_full(workspace.tables, worst)
    plan, gate = examine(flagged, tables, config, caller, workspace.output / DIAGNOSES_FOLDER)
    files.write("diagnoses", diagnoses_table(plan.cases, config.redaction.redactor()))
    return deep_summary(plan, gate)
