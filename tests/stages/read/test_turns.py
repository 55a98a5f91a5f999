"""What counts as a turn, and what the classifiers make of turns and replies."""

import numpy as np
import pytest

from benchmarks.wording.corpus import EXAMPLES, Team, written
from benchmarks.wording.fitting import fitted
from ctxrot_pipeline.stages.read.signs import readings
from ctxrot_pipeline.stages.read.signs.classifier import shipped
from ctxrot_pipeline.stages.read.signs.readings import LIKELY
from ctxrot_pipeline.stages.read.signs.turns import Turn
from tests.stages.analyse.test_trouble import PASTED, does, edits, says, turn
from tests.support import measured, write_jsonl
from tests.traces.formats import test_claude_code as claude

COMPLAINT = "That is still wrong, and you broke the pump."


@pytest.fixture
def typed(traces):
    """The turns among these lines, after a first task that the agent has done."""

    def read(*lines):
        opening = turn("Mend the pump.", edits(), says("Fixed."))
        path = write_jsonl(traces / "a.jsonl", [*opening, *lines, *says("So.")])
        return measured(path).messages.filter("is_turn")[1:]

    return read


def push_back(words):
    asked = Turn(0, words, words, follows_work=True, follows_edit=True)
    return readings.push_back(shipped(), [asked])[0]


@pytest.mark.parametrize(
    ("complaint", "request_"),
    [
        ("hm, the valve page looks broken?", "no problem, add a valve page next"),
        ("no, I meant the other pump", "no need to touch the other pump"),
        ("まだポンプが動きません", "ポンプのテストも追加してください"),
        ("水泵还是启动不了", "再给水泵加个测试"),
        ("펌프가 여전히 안 돼요", "펌프 테스트도 추가해줘"),
        ("la bomba sigue sin arrancar", "agrega una prueba para la bomba"),
        ("die Pumpe startet immer noch nicht", "schreib einen Test für die Pumpe"),
        ("насос всё ещё не запускается", "добавь тест для насоса"),
    ],
)
def test_a_complaint_is_told_from_a_request(complaint, request_):
    assert push_back(complaint) >= LIKELY > push_back(request_)


def test_a_score_does_not_depend_on_the_texts_beside_it():
    texts = ["still broken", "", "x", "\ud800 ok", "直ってない", "?!"] * 200
    together = shipped().log_odds(readings.WRONG, texts)
    alone = [shipped().log_odds(readings.WRONG, [text])[0] for text in texts[:6]]
    assert together.tolist() == alone * 200


def test_fitting_learns_a_teams_own_way_to_complain():
    def said(words):
        return Turn(0, words, words, follows_work=True)

    turns = [(said(f"{'zork' if n % 3 else 'plugh'} {n}"), n % 3 == 0) for n in range(60)]
    classifiers = fitted({"it": written(EXAMPLES)["it"]}, [Team("cave", [], turns)])
    read = readings.push_back(classifiers, [said("plugh"), said("zork")])
    assert np.round(read).tolist() == [1, 0]


@pytest.mark.parametrize(
    "marks",
    [
        {"isMeta": True},
        {"origin": {"kind": "task-notification"}},
        {"promptSource": "system"},
        {"planContent": "A plan."},
        {"isSidechain": True, "agentId": "a1"},
    ],
)
def test_what_the_producer_marks_as_its_own_is_no_turn(marks, typed):
    assert typed(claude.said(COMPLAINT))["pushes_back"].to_list() == [True]
    assert typed(claude.said(COMPLAINT) | marks).is_empty()


def test_a_commands_body_is_no_turn_even_without_a_mark(typed):
    command = claude.said("<command-message>check</command-message>")
    assert typed(command, claude.said(COMPLAINT)).is_empty()
    output = claude.said("<local-command-stdout>Set.</local-command-stdout>")
    assert typed(command, output, claude.said(COMPLAINT)).height == 1


@pytest.mark.parametrize(
    ("text", "pushes_back"),
    [
        (f"<ide_opened_file>pump.py</ide_opened_file>\n{COMPLAINT}", [True]),
        (f"<system_instruction>{COMPLAINT}</system_instruction>\nCommit it.", [False]),
        (f"Commit it.\n<system-reminder>{COMPLAINT}</system-reminder>", [False]),
        (f"<hook_prompt id='1'>{COMPLAINT}</hook_prompt>", []),
    ],
)
def test_only_the_words_beside_a_harnesss_blocks_are_read(text, pushes_back, typed):
    assert typed(claude.said(text))["pushes_back"].to_list() == pushes_back


def test_the_reason_for_refusing_a_call_is_a_turn(typed):
    refusal = "The user doesn't want to proceed with this tool use. To tell you how, the user said:"
    found = typed(*says("Next."), *does("Bash", f"{refusal}\n{COMPLAINT}", True, command="make"))
    assert found.select("role", "pushes_back", "source_line").rows() == [("tool", True, 7)]


def test_a_prompt_that_is_sent_again_is_one_turn(typed):
    interrupt = claude.said("[Request interrupted by user]")
    assert typed(claude.said(COMPLAINT), interrupt, claude.said(COMPLAINT)).height == 1
    parts = [f"Part {n}: water every bed of the {'north ' * 20}field." for n in range(3)]
    pieces = (line for part in parts for line in turn(part, says("Noted.")))
    assert typed(*turn("\n".join(parts), says("Noted.")), *pieces).height == 1


@pytest.mark.parametrize(("words", "repeats"), [("the pump test fails", True), ("commit", False)])
def test_the_same_words_after_more_work_repeat_a_symptom_if_they_name_one(words, repeats, typed):
    found = typed(*turn(words, edits(), says("Done.")), *turn(words))
    assert found["repeats_symptom"].to_list() == [False, repeats]


@pytest.mark.parametrize(
    ("reply", "complains"),
    [("Please run it again and paste the output.", False), ("Fixed. It works now.", True)],
)
def test_output_that_the_agent_asked_for_is_no_complaint(reply, complains, typed):
    found = typed(*turn(PASTED.format(1), edits(), says(reply)), *turn(PASTED.format(2)))
    assert found.select("repeats_symptom", "shows_failure").row(1) == (complains, complains)


def test_a_report_of_a_bug_that_opens_a_session_is_no_push_back(run):
    out = run(*turn(COMPLAINT, edits(), says("Fixed.")), *turn(COMPLAINT, says("My mistake.")))
    first, second = out.turns.to_dicts()
    assert (first["step"], first["source_line"], first["push_back"]) == (1, 1, 0)
    assert (second["step"], second["source_line"]) == (3, 5)
    assert (second["claim_step"], second["concession_step"]) == (2, 3)
    assert second["push_back"] > 0.7


@pytest.mark.parametrize(
    ("source", "lines"), [("cli", [3]), ({"subagent": "review"}, [])], ids=["person", "reviewer"]
)
def test_codex_marks_what_a_person_sent(source, lines, traces):
    def line(kind, **payload):
        return {"timestamp": "2026-03-02T10:00:00Z", "type": kind, "payload": payload}

    def message(role, text):
        content = [{"type": "input_text", "text": text}]
        return line("response_item", type="message", role=role, content=content)

    rollout = [
        line("session_meta", id="a", source=source),
        message("user", "Review the pump."),
        line("event_msg", type="user_message", message="Review the pump."),
        message("assistant", "No findings."),
    ]
    messages = measured(write_jsonl(traces / "a.jsonl", rollout)).messages
    assert messages.filter("is_turn")["source_line"].to_list() == lines
