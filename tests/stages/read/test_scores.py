import random

import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from rapidfuzz import fuzz

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.stages.read.scores import overlap, repetition
from ctxrot_pipeline.stages.read.scores.compared_text import native_calls, without_scaffolding
from ctxrot_pipeline.stages.read.scores.repetition import with_repetition
from ctxrot_pipeline.traces.model import Step, ToolCall
from tests.builders import record, step

SCORES = ("ngram_jaccard", "sequence_similarity", "cumulative_max")


def reference(texts):
    texts = [" ".join(text.split()) for text in texts]
    words = [text.lower().split() for text in texts]
    grams = [set(zip(w, w[1:], w[2:], strict=False)) for w in words]
    for i, own in enumerate(grams):
        overlaps = [len(own & other) / max(len(own | other), 1) for other in grams[:i]]
        yield (
            (overlaps[-1], fuzz.ratio(texts[i], texts[i - 1]) / 100, max(overlaps))
            if i
            else (0, 0, 0)
        )


def scored(rows, **limits):
    schema = {"session_key": pl.String, "thread": pl.String, "text": pl.String}
    steps = pl.DataFrame(rows, schema, orient="row").with_row_index("step", offset=1)
    return with_repetition(steps, Limits(**limits))


def one_thread(texts, **limits):
    return scored([("s", "main", text) for text in texts], **limits)


# Few words, so that texts overlap; and the ones on which Python and Polars might disagree.
WORDS = st.sampled_from(["a", "A", "b", "ΟΔΟΣ", "οδος", "İ", "i̇", "ß", "SS", "漢", "🙂", "\0"])
SPACES = st.sampled_from([" ", "\n", "\t ", "\x1c", "\x85", "\xa0", "\u2003", "\u200b", ""])
PIECES = st.lists(st.tuples(WORDS | st.text(max_size=2), SPACES).map("".join), max_size=9)
PLAIN = st.lists(st.sampled_from("abA"), max_size=8).map(" ".join)
TEXTS = st.none() | PLAIN | PIECES.map("".join)


@settings(max_examples=250)
@given(
    st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from(["main", "sub"]), TEXTS), max_size=30)
)
def test_polars_scores_equal_the_plain_reference(rows):
    result = scored(rows).with_columns(text=pl.Series([row[2] for row in rows], dtype=pl.String))
    assert result.filter(pl.col("text").is_null())["ngram_jaccard"].count() == 0
    for thread in result.drop_nulls("text").partition_by("session_key", "thread"):
        expected = [pytest.approx(row, abs=1e-12) for row in reference(thread["text"])]
        assert thread.select(SCORES).rows() == expected


def random_texts(count):
    dice = random.Random(5)
    return [" ".join(dice.choices("abcdef", k=25)) for _ in range(count)]


def test_scores_are_the_same_in_many_passes(monkeypatch):
    monkeypatch.setattr(overlap, "_PAIRS_PER_PASS", 50)
    texts = random_texts(40)
    assert one_thread(texts).select(SCORES).rows() == list(map(pytest.approx, reference(texts)))


def test_a_thread_is_scored_whole_however_small_the_passes(monkeypatch):
    texts = random_texts(20)
    rows = [(key, "main", text) for text in (*texts, texts[-1]) for key in "xyz"]
    monkeypatch.setattr(repetition, "_BYTES_PER_PASS", 300)
    expected = list(map(pytest.approx, reference([*texts, texts[-1]])))
    for thread in scored(rows).partition_by("session_key"):
        assert thread.select(SCORES).rows() == expected


def test_past_the_limit_cumulative_max_looks_back_less_far_and_says_so():
    texts = random_texts(30)
    result = one_thread([*texts, texts[0]], exact_cumulative_texts=10, cumulative_lookback_texts=3)
    exact = [row[2] for row in reference(texts[:10])]
    near = [list(reference(texts[i - 3 : i + 1]))[-1][2] for i in range(10, 30)]
    assert result["cumulative_max"].to_list() == pytest.approx([*exact, *near, 1])
    assert result["scores_approximate"].to_list() == [False] * 10 + [True] * 20 + [False]


def test_past_the_limit_similarity_is_a_marked_lower_bound():
    first, second = (" ".join(part) for part in (random_texts(20), random_texts(21)[1:]))
    result = one_thread([first, second, second], exact_similarity_characters=300)
    _, bound, same = result["sequence_similarity"]
    assert 0.5 < bound <= fuzz.ratio(first, second) / 100
    assert same == 1
    assert result["scores_approximate"].to_list() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "dspy", "words"),
    [
        ("[[ ## plan ## ]]\ngo on\n[[## completed ##]]", False, "go on"),
        ("<plan>\ngo on\n</plan>\n<answer>4</answer>", True, "go on 4"),
        ("<plan>\ngo on\n</plan>", False, "<plan> go on </plan>"),
        ("<code>\n<div>\nhi\n</div>\n</code>", True, "<div> hi </div>"),
        ("[[ ## code ## ]]\n<div>\nhi\n</div>", True, "<div> hi </div>"),
        ("<br>\nnever closed", True, "<br> never closed"),
    ],
)
def test_only_dspys_scaffolding_is_removed(text, dspy, words):
    assert without_scaffolding(text, dspy).split() == words.split()


def test_a_call_is_added_to_the_text_unless_the_text_holds_it():
    call = ToolCall("grep", arguments={"path": "src", "for": 'a "b"'})
    assert native_calls(Step(text="I will grep.", tool_calls=[call])) == [
        'grep {"for": "a \\"b\\"", "path": "src"}'
    ]
    assert native_calls(Step(text='grep(a "b", src)', tool_calls=[call])) == []


def test_onset_needs_more_than_the_threshold_and_a_flag_needs_a_streak(run):
    # The first two share 2 of 5 grams, which is exactly 0.4.
    texts = ["a b c d e", "a b c d x y", *(f"p q r s t {n}" for n in range(3))]
    brief = record(*map(step, texts), id="brief")
    long = record(*map(step, [*texts, "p q r s t 3"]), id="long")
    out = run(brief, long)
    assert 0.4 in out.column("ngram_jaccard")
    figures = out.sessions.select("onset_iteration", "longest_streak", "flagged")
    assert figures.rows() == [(4, 2, False), (4, 3, True)]


def test_growth_fill_efficiency_and_cache_worked_by_hand(run):
    out = run(
        record(
            step("a", (1000, 100, 0, 0), tool=("read", {}, "x" * 1200)),
            step("b", (400, 70, 1000, 0), tool=("list", {}, "x" * 2392)),
            step("c", (300, 17, 1400, 0)),
        )
    )
    assert out.column("context_growth") == [None, 400, 300]
    assert out.column("efficiency_ratio") == [0.1, 0.05, 0.01]
    session = out.session
    assert (session["initial_efficiency"], session["final_efficiency"]) == (0.1, 0.01)
    assert session["peak_window_fill"] == 1700 / 128_000
    assert session["cache_hit_rate"] == 2400 / 4100
    # read fits in its step's growth; list, 598 tokens beside a reply of 6, is scaled down to 300.
    shares = dict(out.tools.select("tool_name", "growth_share").rows())
    assert shares == pytest.approx({"read": 300 / 700, "list": 300 * 598 / 604 / 700})


def test_without_content_only_the_usage_metrics_are_given(run):
    bare = step(None, (100, 10), tool=("ls", {}, None))
    out = run(record(bare, {**bare, "token_usage": {"input_tokens": 200, "output_tokens": 10}}))
    assert out.column("sequence_similarity") == [None, None]
    assert out.column("efficiency_ratio") == [0.1, 0.05]
    assert out.tool_calls["output_tokens"].to_list() == [None, None]
    assert "Repetition is not available" in out.html
