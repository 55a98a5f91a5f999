"""The conversations of a program whose spans don't say which agent made a call."""

import json

import pytest

from tests.support import measured, write_jsonl
from tests.traces.formats.test_otel import chat, otlp, span


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def call(id, parent, at, tokens, prompt, reply, **attributes):
    content = {"gen_ai__input__messages": prompt, "gen_ai__output__messages": [reply]}
    texts = {key: json.dumps(value) for key, value in content.items()}
    return chat(id, parent, at, tokens, gen_ai__conversation__id="c", **texts, **attributes)


def lone_call(name, at, request):
    prompt = [said("system", f"You are the {name}."), said("user", request)]
    return call(name, "root", at, 100, prompt, said("assistant", f"The {name} is done."))


def worker(name, at, tokens):
    """Three calls, ten seconds apart, each followed by a tool run that has no id."""
    spans, prompt = [span(name, "root", at)], [said("system", "You work."), said("user", name)]
    for turn in range(3):
        id, start = f"{name}{turn}", at + 10 * turn
        asked = {"type": "tool_call", "id": id, "name": "ls", "arguments": {"of": id}}
        reply = {"role": "assistant", "parts": [asked]}
        tool = {"gen_ai__operation__name": "execute_tool", "gen_ai__tool__name": "ls"}
        spans += [
            call(id, name, start, tokens * (turn + 1), prompt, reply),
            span(f"tool-{id}", name, start + 5, **tool, gen_ai__tool__call__result=f"In {id}."),
        ]
        result = {"type": "tool_call_response", "id": id, "response": f"In {id}."}
        prompt = [*prompt, reply, {"role": "tool", "parts": [result]}]
    return spans


def program():
    return [
        span("root"),
        lone_call("planner", 1, "Plan it."),
        *worker("left", 2, 20_000),
        *worker("right", 3, 30_000),
        lone_call("writer", 50, "Write it up."),
    ]


def test_agents_side_by_side_are_told_apart_by_their_histories(traces):
    ledger = measured(write_jsonl(traces / "a.jsonl", [otlp(program())]))
    threads = ledger.steps.group_by("thread", maintain_order=True).agg("context_tokens")
    assert threads.rows() == [
        ("conversation 1", [100]),
        ("conversation 2", [20_000, 40_000, 60_000]),
        ("main", [30_000, 60_000, 90_000]),
        ("conversation 4", [100]),
    ]
    assert ledger.sessions.select("compactions", "title").row(0) == (0, "Plan it.")
    calls = ledger.tool_calls.sort("step")
    assert calls["thread"].to_list() == ["conversation 2", "main"] * 3
    assert calls["result_hash"].drop_nulls().n_unique() == 6


def test_a_call_that_two_files_put_in_different_conversations_counts_once(traces):
    write_jsonl(traces / "a.jsonl", [otlp(program())])
    write_jsonl(traces / "b.jsonl", [otlp(program()[:9])])
    assert measured(traces).steps.height == 8


def test_an_agent_that_goes_on_from_a_summary_was_compacted(traces):
    prompt = [said("system", "You work."), said("user", "A summary of the work so far.")]
    after = call("after", "root", 60, 500, prompt, said("assistant", "Done."))
    spans = [span("root"), *worker("left", 2, 30_000), after]
    ledger = measured(write_jsonl(traces / "a.jsonl", [otlp(spans)]))
    assert (set(ledger.steps["thread"]), ledger.sessions["compactions"].item()) == ({"main"}, 1)


@pytest.mark.parametrize(("tokens", "looks_ahead"), [(100, False), (20_000, True)])
def test_a_short_trace_far_from_its_window_has_no_turns_remaining(run, tokens, looks_ahead):
    session = run(otlp([span("root"), *worker("left", 2, tokens)]), context_window=128_000).session
    assert [session[name] is not None for name in ("turns_remaining", "cadence")] == [
        looks_ahead
    ] * 2
