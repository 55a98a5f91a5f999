"""A run with nothing new takes over the last run's tables and figures."""

import polars as pl
import pytest

from ctxrot_pipeline import pipeline
from ctxrot_pipeline.config import Filters, GateSettings, ReportSettings
from ctxrot_pipeline.views import writing as stage
from ctxrot_pipeline.views.fleet.bill import Bill
from tests.builders import call, looping, simple, worked
from tests.session_pages import excerpts_of
from tests.support import SAMPLES, assert_same_tables, cache_beside, run_fleet, write_jsonl

OF_THE_RUN = ("run_id", "created_at", "batches", "comparison", "new_cost_alerts")


@pytest.fixture
def assembled(monkeypatch):
    """Holds an entry for each time that the tables were made."""
    times, assemble = [], pipeline.write_tables
    monkeypatch.setattr(pipeline, "write_tables", lambda *each: times.append(1) or assemble(*each))
    return times


def test_it_gives_the_same_figures_and_tables_under_its_own_id(assembled, tmp_path):
    settings = {"outcomes": SAMPLES / "outcomes.csv", "report": ReportSettings(csv=True)}
    first, _, third = (run_fleet(SAMPLES, tmp_path, **settings) for _ in range(3))
    assert len(assembled) == 1
    assert_same_tables(first, third)
    assert {key for key in first.summary if first.summary[key] != third.summary[key]} <= {
        *OF_THE_RUN
    }
    run_id = third.summary["run_id"]
    assert run_id != first.summary["run_id"]
    tables = list((tmp_path / "tables").glob("*.parquet"))
    assert {pl.read_parquet_metadata(path)["run_id"] for path in tables} == {
        first.summary["run_id"]
    }
    assert {path.stem for path in tmp_path.glob("tables/*.csv")} == {path.stem for path in tables}
    assert set(pl.read_csv(tmp_path / "tables" / "sessions.csv")["run_id"]) == {run_id}


def test_the_bill_is_taken_over_with_the_tables_and_only_with_them(run, traces, monkeypatch):
    bills, divide = [], Bill.of
    monkeypatch.setattr(Bill, "of", lambda *each: bills.append(divide(*each)) or bills[-1])
    shown, build = [], stage.build_report
    monkeypatch.setattr(
        stage, "build_report", lambda run, executor: shown.append(run.bill) or build(run, executor)
    )
    run(looping("stuck"))
    run()
    write_jsonl(traces / "more.jsonl", [simple("more")])
    run()
    before, after = bills
    assert before != after
    assert shown == [before, before, after]


def test_the_gate_is_applied_afresh(run, assembled):
    assert not run(simple()).summary["gate_failures"]
    assert run(gate=GateSettings(fail_if=("sessions>0",))).summary["gate_failures"]
    assert len(assembled) == 1


def test_other_outcomes_filters_or_input_make_them_again(run, traces, tmp_path):
    (outcomes := tmp_path / "outcomes.csv").write_text("session_id,success\na,1\n")
    assert run(simple("a"), outcomes=outcomes).session["success"] is True
    outcomes.write_text("session_id,success\na,0\n")
    assert run(outcomes=outcomes).session["success"] is False
    # It adds no session, and so nothing to the ledger.
    (traces / "broken.jsonl").write_text("{broken\n")
    assert run(outcomes=outcomes).records["rejected"] == 1
    assert run(outcomes=outcomes, filters=Filters(agents=("other",))).sessions.is_empty()


def test_a_table_that_was_changed_or_removed_is_made_again(run):
    first = run(looping("stuck"))
    first.steps.head(1).write_parquet(first.folder / "tables" / "steps.parquet")
    assert_same_tables(first, run())
    (first.folder / "tables" / "findings.parquet").unlink()
    assert_same_tables(first, run())


def test_a_source_with_a_secret_in_its_name_is_still_found_for_excerpts(run, traces, assembled):
    reads = [call("Read", {"file_path": "/srv/a.md"}, "one two " * 900)] * 5
    write_jsonl(traces / f"sk-ant-api03-{'a1B2' * 20}.jsonl", [worked(*reads)])
    first = run()
    next(cache_beside(first.folder).rglob("report.memo")).unlink()
    assert "[REDACTED]" in first.session["source_file"]
    assert "/srv/a.md" in excerpts_of(run())
    assert len(assembled) == 1
