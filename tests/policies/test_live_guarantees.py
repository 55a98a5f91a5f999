"""What no live policy may do, in each form of message."""

import asyncio
import copy
import json
import random

import pytest

from ctxrot_pipeline import ContextFullError, ContextManager, UsageError, as_result, pinned
from ctxrot_pipeline.live.overflow import is_context_overflow
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.registry import POLICIES
from tests.policies.providers import Anthropic, Chat, Responses

FORMS = {"chat": Chat, "anthropic": Anthropic, "responses": Responses}


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def steps(api, count, size=400, start=0):
    return [
        message
        for n in range(start, start + count)
        for message in api.reply([], [f"c{n}"]) + api.results({f"c{n}": "x" * size})
    ]


def after_overflow(manager, messages):
    errors = [RuntimeError("prompt is too long")]

    def send(managed):
        if errors:
            raise errors.pop()
        return managed

    return manager.call(send, messages)


def twin_managers(rng, name, form, **more):
    keep = rng.randrange(8)
    note = {"type": "inject_message", "message": "Hurry."}
    hooks = [{"id": "a", "condition": {"type": "turn_count", "count": 3}, "action": note}]
    own = {
        "mask": {"keep": keep, "batch": rng.choice([1, 3])},
        "loop": {"repeatable_tools": ["look"]},
        "cap": {"max_output_tokens": 200},
        "digitorn": {"keep_recent": keep, "auto_cooldown_seconds": 0, "hooks": hooks},
        "baseagent": {"prune_protect": 200, "prune_minimum": 9},
    }[name.partition("-")[0]]
    summary = rng.choice(["notes", "notes", ""])
    settings = {"context_window": 3000, "message_form": form, **own, **more}
    return [ContextManager(name, summarize=lambda _: summary, **settings) for _ in "ab"]


def holds(messages, words):
    return json.dumps(words)[1:-1] in json.dumps(messages)


def users_words(rng, number):
    """Orders that differ only in a number, small talk, and briefs of up to 1,000 tokens."""
    brief = f"Brief {number}: " + "do it well, " * rng.choice([9, 60, 330])
    return rng.choice([f"Do NOT refund order {number}.", f"Hi {number}.", brief])


def next_messages(rng, api, prompt, turn, results):
    """A reply and what follows it, and the user's words among them."""
    ids = [f"{turn}-{n}" for n in range(rng.choice([0, 1, 1, 2, 3]))]
    outputs = {id: "Output: " + "x" * rng.choice([1, 120, 1200, 12_000]) for id in ids}
    words = users_words(rng, turn) if not ids or rng.random() < 0.4 else None
    if ids and results == "native":
        reply = api.reply(prompt, ids, thinks=rng.random() < 0.7)
        return reply + api.results(outputs, words), words
    written = [user(text) for text in outputs.values()]
    if results == "marked":
        written = list(map(as_result, written))
    return [*api.reply(prompt, []), *written, *([user(words)] if words else [])], words


@pytest.mark.parametrize("results", ["native", "marked", "pattern", "unmarked"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", POLICIES)
def test_every_prompt_holds_all_that_the_user_said_or_an_error_says_that_it_cannot(
    name, form, results
):
    compacted = 0
    for seed in range(8):
        rng, api = random.Random(seed), FORMS[form]()
        as_user = {"pattern": "Output: ", "unmarked": seed % 2 == 0}.get(results, False)
        whole, fed_back = twin_managers(rng, name, form, results_as_user=as_user)
        history, previous, spoken = [], [], [users_words(rng, 100)]
        new = [user(spoken[0])]
        for turn in range(rng.randint(3, 16)):
            history += new
            before, overflows = copy.deepcopy(history), rng.random() < 0.2
            try:
                prompts = [
                    after_overflow(manager, given) if overflows else manager.manage(given)
                    for manager, given in ((whole, history), (fed_back, previous + new))
                ]
            except ContextFullError:
                unmarked = [each["content"] for each in history if each.get("role") == "user"]
                assert sum(map(len, unmarked if results == "unmarked" else spoken)) > 4 * 3000
                break
            previous = prompts[0]
            assert (history, prompts[1]) == (before, previous), seed
            api.check(previous)
            assert all(holds(previous, words) for words in spoken), seed
            assert not holds(previous, "ctxrot")
            compacted += holds(previous, notices.COMPACTED)
            new, words = next_messages(rng, api, previous, turn, results)
            spoken += filter(None, [words])
    assert compacted or results == "unmarked"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", POLICIES)
def test_where_old_requests_may_go_the_latest_and_whatever_is_pinned_stay(name, form):
    for seed in range(6):
        rng, api = random.Random(seed), FORMS[form]()
        manager, _ = twin_managers(rng, name, form, keep_requests=1)
        history, kept, latest = [user("Old request.")], [], "Old request."
        for turn in range(12):
            is_last = turn == 11
            sent = after_overflow(manager, history) if is_last else manager.manage(history)
            api.check(sent)
            assert all(holds(sent, words) for words in [*kept, latest]), seed
            output, words = f"Result {turn} " + "x" * 900, f"Request {turn}."
            new = api.reply(sent, [f"c{turn}"]) + api.results({f"c{turn}": output})
            # One of the reply, the result and the request is pinned, or none.
            place = rng.choice([0, len(new) - 1, len(new), *[None] * 6]) if turn else None
            new.append(user(words))
            if place is not None:
                new[place] = pinned(new[place])
                kept.append(words if place == len(new) - 1 else output)
            latest = latest if place == len(new) - 1 else words
            history += new
        assert not holds(sent, "Old request."), seed


@pytest.mark.parametrize("name", ["digitorn-truncate", "baseagent"])
def test_a_long_brief_and_orders_between_tool_calls_outlast_a_long_run(name):
    api, asked = Chat(), []
    spoken = ["hi", "Refund as follows. " * 7400, "yes, go on"]
    history = [user(spoken[0]), said("Hello."), user(spoken[1]), said("May I?"), user(spoken[2])]
    manager = ContextManager(
        name, context_window=64_000, summarize=lambda r: asked.append(r) or "S"
    )
    for number in range(60):
        history += steps(api, 1, 8000, start=number)
        if number in (3, 6):
            spoken.append(f"Do NOT refund order {1040 + number}")
            history.append(user(spoken[-1]))
        sent = manager.manage(history)
        assert all(holds(sent, words) for words in spoken)
        assert len(json.dumps(sent)) < 4 * 64_000
    assert holds(sent, notices.COMPACTED)
    # The brief alone is over BaseAgent's trigger, which must not mean a summary at every step.
    assert len(asked) <= 10


def test_a_chat_that_outgrows_the_window_stops_with_the_ways_out_until_old_requests_may_go():
    def chat(**settings):
        manager = ContextManager("digitorn-truncate", context_window=4000, **settings)
        history = [pinned(user("Answer in French."))]
        for number in range(150):
            history.append(user(f"Question {number}: " + "why " * 50))
            sent = manager.manage(history)
            assert (sent[0], sent[-1]) == (user("Answer in French."), history[-1])
            history.append(said("Because. " * 20))
        return sent

    with pytest.raises(
        ContextFullError, match=r"window has 4,000.*as_result.*keep_requests.*pinned"
    ):
        chat()
    sent = chat(keep_requests=20)
    assert len(json.dumps(sent)) < 4 * 4000
    assert all(holds(sent, f"Question {number}:") for number in range(130, 150))


def test_a_pin_that_is_added_later_brings_the_message_back():
    manager = ContextManager("mask", keep=1)
    history = [user("Go."), *steps(Chat(), 3)]
    assert manager.manage(history)[2]["content"] == notices.CLEARED
    assert manager.manage([*history[:2], pinned(history[2]), *history[3:]])[2] == history[2]


def test_an_overflow_cuts_results_and_never_the_users_words():
    first, second = user("a" * 8000), user("b" * 8000)
    sent = after_overflow(ContextManager("mask"), [first, *steps(Chat(), 1, 9000)])
    assert (sent[0], notices.MIDDLE_CUT in sent[-1]["content"]) == (first, True)
    talk = [first, said("Read."), second]
    assert after_overflow(ContextManager("mask"), talk) == talk
    sent = after_overflow(ContextManager("mask", keep_requests=1), talk)
    assert (notices.MIDDLE_CUT in sent[0]["content"], sent[-1]) == (True, second)
    assert after_overflow(ContextManager("mask", keep_task=False), [first]) != [first]


def test_a_second_overflow_is_explained_where_no_window_is_known():
    def refuse(messages):
        raise RuntimeError("prompt is too long")

    async def refuse_later(messages):
        refuse(messages)

    manager, history = ContextManager("mask"), [user("a" * 8000), *steps(Chat(), 9)]
    with pytest.raises(
        ContextFullError, match="about 2,000 tokens, and the model refused"
    ) as raised:
        manager.call(refuse, history)
    assert str(raised.value.__cause__) == "prompt is too long"
    with pytest.raises(ContextFullError):
        asyncio.run(manager.acall(refuse_later, history))


def test_results_as_user_without_a_pattern_takes_nothing_for_a_result_and_says_so(caplog):
    history = [user("hi"), said("Hello."), user("Count the jars. " * 20)]
    history += [said("ls"), user("x" * 400)] * 9
    assert ContextManager("mask", keep=1, results_as_user=True).manage(history) == history
    assert "as_result()" in caplog.text
    with pytest.raises(UsageError, match="results_as_user is no regular expression"):
        ContextManager("mask", results_as_user="(")


def test_calls_that_lie_between_their_results_never_point_to_dropped_reasoning():
    api = Responses()
    *reply, second, third = api.reply([], ["a", "b", "c"])
    results = api.results(dict.fromkeys("abc", "x" * 400))
    history = [user("Go."), *reply, results[0], second, results[1], third, results[2]]
    sent = after_overflow(ContextManager("mask"), history + steps(api, 1))
    api.check(sent)
    assert [item.get("call_id") for item in sent[2:4]] == ["b", "b"]


def test_a_server_tools_late_result_stays_with_its_call():
    history = [user("Go."), *steps(Anthropic(), 5)]
    history[3]["content"].append({"type": "server_tool_use", "id": "s", "name": "web_search"})
    history[5]["content"].append({"type": "web_search_tool_result", "tool_use_id": "s"})
    text = json.dumps(after_overflow(ContextManager("mask"), history))
    assert (notices.DROPPED in text, text.count('"s"')) == (True, 2)


def test_a_cut_result_keeps_its_other_fields_and_its_forms_kind_of_text():
    cap, long = ContextManager("cap-outputs", max_output_tokens=100), "x" * 4000
    block = {"type": "tool_result", "tool_use_id": "c0", "is_error": True, "cache_control": {}}
    history = [user("Go."), *steps(Anthropic(), 1)[:1], user([{**block, "content": long}])]
    (cut,) = cap.manage(history)[-1]["content"]
    assert (notices.MIDDLE_CUT in cut.pop("content"), cut) == (True, block)
    history = [user("Go."), *steps(Responses(), 1)]
    history[-1]["output"] = [{"type": "input_text", "text": long}, {"type": "input_image"}]
    text, image = cap.manage(history)[-1]["output"]
    assert (text["type"], len(text["text"]) < 500, image["type"]) == (
        "input_text",
        True,
        "input_image",
    )
    screen = {"type": "computer_call_output", "call_id": "s", "output": {"image_url": long}}
    history = [user("Go."), {"type": "computer_call", "call_id": "s"}, screen, said("Seen.")]
    assert ContextManager("mask", keep=0).manage(history) == history


@pytest.mark.parametrize("message", ["Hello.", {"content": "Hello."}, {"role": 1}, None])
def test_what_is_no_message_is_named(message):
    with pytest.raises(UsageError, match="Message 1 "):
        ContextManager("mask").manage([user("Go."), message])


@pytest.mark.parametrize(
    ("is_overflow", "status", "text"),
    [
        (True, 400, "prompt is too long: 345320 tokens > 199999 maximum"),
        (True, 400, "Your input exceeds the context window of this model."),
        (True, 400, "Input tokens exceed the configured limit of 922000 tokens."),
        (True, 400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        (True, 400, "Input is too long for requested model."),
        (True, 500, "the request exceeds the available context size"),
        (True, None, "This model's maximum context length is 4290 tokens."),
        (False, 429, "Input tokens per minute limit exceeded"),
        (False, None, "Input tokens per minute limit exceeded"),
        (False, 429, "Please reduce the length of the messages."),
        (False, 413, "Input tokens exceed the limit (TPM). Code: rate_limit_exceeded"),
        (False, 400, "Quota for input tokens was exceeded."),
        (False, 401, "No key for a prompt whose maximum context length is 9."),
    ],
)
def test_the_status_counts_before_the_wording(is_overflow, status, text):
    error = RuntimeError(text)
    error.status_code = status
    assert is_context_overflow(error) == is_overflow
