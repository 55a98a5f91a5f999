"""The deep analysis of a run's flagged sessions."""

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import read_table
from ctxrot_pipeline.privacy.earlier_output import diagnoses_folder
from ctxrot_pipeline.stages.deep.consent import Consent
from ctxrot_pipeline.stages.deep.diagnose import diagnose_sessions
from ctxrot_pipeline.stages.deep.results import deep_summary, diagnoses_table
from ctxrot_pipeline.stages.fleet.overview import sessions_in_full
from ctxrot_pipeline.stages.fleet.ranking import worst_first
from ctxrot_pipeline.stages.fleet.summary import DeepRun
from ctxrot_pipeline.stages.fleet.table_files import TableFiles


def diagnose_flagged(config: RunConfig, consent: Consent, files: TableFiles) -> DeepRun:
    workspace = files.workspace
    sessions = read_table(workspace.tables, "sessions")
    flagged = worst_first(sessions.filter("flagged"))
    worst = flagged["session_key"].head(config.deep.max_sessions).to_list()
    tables = files.stand_ins.undone(sessions_in_full(workspace.tables, worst))
    plan, throttle = diagnose_sessions(flagged, tables, config, consent, diagnoses_folder(config))
    table = diagnoses_table(plan.cases, config.redaction.redactor())
    files.write("diagnoses", files.stand_ins.redacted("diagnoses", table.lazy()))
    return deep_summary(plan, throttle)
