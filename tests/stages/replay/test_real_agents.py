"""What-ifs on the shapes that the agents' own CLIs write."""

import pytest

from ctxrot_pipeline.config import ReplaySettings
from tests.traces.formats import agent_runs as runs
from tests.traces.formats.one_run import MODEL, Turn
from tests.traces.formats.test_codex import command, rollout, script


def replayed(run, setting, *records):
    out = run(*records, replay=ReplaySettings(policies=("cap-outputs",), what_if=(setting,)))
    return out.replays.filter(policy=setting).row(0, named=True)


def test_a_replaced_compaction_takes_the_side_call_for_its_summary_along(run):
    turns = [Turn(number, "read", {"path": str(number)}, "text") for number in range(1, 5)]
    for turn, size in zip(turns, (10_000, 20_000, 30_000, 12_000), strict=True):
        turn.context, turn.cached = size, 0
    (export,) = runs.opencode_2(turns)
    compaction = {"type": "compaction", "status": "completed", "summary": "So far."}
    compaction |= {"model": {"id": MODEL}, "time": {"created": runs.milliseconds(35)}}
    export["messages"].insert(4, compaction | {"tokens": {"input": 41_000, "output": 500}})
    row = replayed(run, "limit.context=250000", export)
    assert (row["context_tokens"], row["compactions"]) == (100_000, 0)


@pytest.mark.parametrize(("characters", "is_cut"), [(2_300, False), (2_500, True)])
def test_codex_caps_all_that_a_script_prints_a_fifth_higher(run, characters, is_cut):
    printed = ["a" * (characters // 2 - 25)] * 2
    both = script(command("cat a") + command("cat b"), *printed)
    lines = rollout(both, script(command("ls"), "a"))
    assert (replayed(run, "tool_output_token_limit=500", *lines)["saved_tokens"] > 0) == is_cut
