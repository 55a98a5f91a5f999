"""What to do, and whether it worked."""

import json

import pytest

from ctxrot_pipeline.config import Filters, ReplaySettings
from ctxrot_pipeline.core.times import parse_time
from ctxrot_pipeline.policies.levers import agent_named, agents
from ctxrot_pipeline.traces.agents import AGENTS
from tests.builders import agents_run, shell, simple, worked
from tests.stages.analyse.test_trouble import FAILING, PASTED, does, edits, says, turn
from tests.support import cli

LIMIT = "model_auto_compact_token_limit"


def week(first_day, **settings):
    return [
        agents_run(
            "codex",
            100 + day % 7,
            2_000,
            id=f"day-{day}",
            started_at=f"2026-03-{day:02}T10:00:00+00:00",
            **settings,
        )
        for day in range(first_day, first_day + 5)
    ]


def test_advice_is_the_agents_own_setting_near_the_knee_and_replays_as_printed(run):
    out = run(*week(1))
    (item,) = out.summary["advice"]
    assert (item["agent"], item["snippet"]) == ("codex", f"{LIMIT} = {item['value']}")
    curve = {each["value"]: each["saved_share"] for each in item["curve"]}
    assert min(curve) < item["value"] < max(curve)
    assert 0.7 * max(list(curve.values())[:-1]) <= item["share"] < max(curve.values())
    assert (item["monthly_usd"], "a month" in out.markdown) == (None, False)
    assert 0 < item["low_share"] < item["share"] < item["high_share"]
    example = item["example"]
    assert f'href="#session-{example["session_key"]}-step-{example["step"]}"' in out.html
    assert (out.folder / "charts" / "advice-1.svg").exists()
    assert ("policy.toml" in out.html, "would still succeed" in out.html) == (False, True)
    again = run(replay=ReplaySettings(what_if=(f"{LIMIT}={item['value']}",)))
    assert again.summary["replay"]["policies"][-1]["saved_usd"] == pytest.approx(item["saved_usd"])


def test_a_month_is_at_each_agents_own_pace_and_needs_a_week(run):
    def on(day, agent):
        start = {"started_at": f"2026-{day}T10:00:00+00:00"}
        return agents_run(agent, 100, 2_000, id=f"{agent}-{day}", **start)

    codex = [on("03-01", "codex"), on("03-10", "codex")]
    summary = run(*codex, on("01-01", "claude-code"), on("01-07", "claude-code")).summary
    days = {"codex": 10, "claude-code": 7}
    assert sorted(each["agent"] for each in summary["advice"]) == sorted(days)
    monthly = [each["saved_usd"] * 30 / days[each["agent"]] for each in summary["advice"]]
    assert [each["monthly_usd"] for each in summary["advice"]] == pytest.approx(monthly)
    assert summary["advice_together"]["monthly_usd"] == pytest.approx(sum(monthly))
    summary = run(*codex, on("01-01", "claude-code"), on("01-06", "claude-code")).summary
    assert [each["agent"] for each in summary["advice"] if each["monthly_usd"]] == ["codex"]
    assert summary["advice_together"]["monthly_usd"] is None


def test_items_that_overlap_save_less_together_than_their_sum(run):
    pauses = dict.fromkeys(range(10, 200, 10), 20)
    out = run(agents_run("claude-code", 200, 2_000, pauses=pauses))
    advice = {each["setting"]: each["saved_usd"] for each in out.summary["advice"]}
    assert advice.keys() == {"autoCompactWindow", "promptCacheTtl"}
    assert list(advice.values()) == sorted(advice.values(), reverse=True)
    assert max(advice.values()) < out.summary["advice_together"]["saved_usd"] < sum(advice.values())


def test_if_nothing_saves_two_percent_all_is_well(run):
    out = run(agents_run("codex", 10), simple("other"))
    assert (out.summary["advice"], out.summary["advice_together"]) == ([], None)
    assert "All is well" in out.markdown
    for settings in (
        {"replay": ReplaySettings(enabled=False)},
        {"filters": Filters(agents=("x",))},
    ):
        assert "All is well" not in run(**settings).markdown
    assert "All is well" not in run(agents_run("codex", 10), {"messages": 1}).markdown


@pytest.mark.parametrize("agent", AGENTS)
def test_no_coding_agents_user_is_told_to_change_its_code(agent):
    assert agent_named(agent).instructions.endswith(".md")
    assert agent in agents()


def test_trouble_names_the_command_and_the_file_that_keep_causing_it(run):
    lines = turn(PASTED.format(0), edits(), says("Fixed."))
    for number in range(1, 6):
        tests = does("Bash", FAILING.format(number), True, command="go test ./...")
        lines += turn(PASTED.format(number), edits(), tests, says(f"Fixed {number}."))
    for number, line in enumerate(each for each in lines if each["type"] == "assistant"):
        line["message"]["usage"]["cache_read_input_tokens"] = 100 * (number + 1)
    (item,) = run(*lines).summary["advice"]
    assert (item["setting"], item["where"]) == ("trouble", "Add this to CLAUDE.md.")
    assert "go fails in 2 of them. The file pump.py is edited in 2 of them." in item["reason"]


def test_two_calls_that_each_loop_in_many_sessions_make_one_item(run):
    def stuck(number):
        calls = [shell(f"make {'ab'[number % 2]}", "x" * 8_000)] * 5
        return worked(*calls, "Done.", id=f"s{number}", mode="codex")

    advice = run(*map(stuck, range(6))).summary["advice"]
    assert [each["title"] for each in advice if each["setting"] == "loop"] == [
        "Stop loops: 2 Bash calls"
    ]


@pytest.mark.parametrize(
    ("is_obeyed", "verdict", "cost"),
    [(True, "took_effect", "better"), (False, "no_effect", "no_clear_change")],
)
def test_a_split_at_a_date_shows_whether_the_advice_worked(is_obeyed, verdict, cost, run):
    first = run(*week(1))
    (item,) = first.summary["advice"]
    later = week(8, limit=item["value"] if is_obeyed else None)
    # A report that knew of the later sessions predicts nothing.
    run(*week(1), *later, filters=Filters(since=parse_time("2026-03-03")))
    out = run()
    split = json.loads(cli("compare", out.folder, "--at", "2026-03-07", "--json").stdout)
    assert split["predicted_share"] == pytest.approx(item["share"])
    assert [(each["setting"], each["verdict"]) for each in split["settings"]] == [
        (f"{LIMIT}={item['value']}", verdict)
    ]
    per_call = split["changes"][0]
    assert per_call["before"] == pytest.approx(first.totals["cost_usd"] / first.totals["calls"])
    assert split["before"]["cost_usd"] + split["after"]["cost_usd"] == pytest.approx(
        out.totals["cost_usd"]
    )
    assert per_call["low"] < per_call["after"] - per_call["before"] < per_call["high"]
    assert per_call["verdict"] == cost
    assert (
        "predicted that its advice would save"
        in cli("compare", out.folder, "--at", "2026-03-07").stdout
    )
    for wrong in (["--at", "2027-01-01"], ["--at", "soon"]):
        assert cli("compare", out.folder, *wrong).exit_code == 2


def test_only_a_setting_that_was_rerun_is_said_to_work(run):
    heavy = agents_run("claude-code", 200, 2_000)
    for row in heavy["lm_calls"]:
        row["prompt_tokens"] += 45_000
        row["cache_read_tokens"] += 45_000
    said = {
        each["setting"]: "Known to work" in each["where"] for each in run(heavy).summary["advice"]
    }
    assert said == {"autoCompactWindow": True, "standing_tokens": False}
