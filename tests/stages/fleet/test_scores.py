"""Scores from a file of outcomes, and groups that share no examples."""

import json

import pytest

from ctxrot_pipeline.config import Thresholds
from tests.builders import simple, worked
from tests.support import cli


def test_outcomes_take_fractions_as_people_write_them(run, tmp_path):
    cells = {"a": "0.8", "b": "0,25", "c": "60 %", "d": "yes", "e": "7", "f": "nan"}
    path = tmp_path / "outcomes.csv"
    path.write_text("session_id;score\n" + "".join(f"{id};{cell}\n" for id, cell in cells.items()))
    out = run(*map(simple, cells), outcomes=path, thresholds=Thresholds(success_score=0.7))
    assert out.sessions.sort("session_id").select("score", "success").rows() == [
        *((0.8, True), (0.25, False), (0.6, False), (1, True)),
        *[(None, None)] * 2,
    ]
    assert out.found("error", "line") == [(6,), (7,)]


def scored_groups(run, key, groups):
    """Each group is its size of context and its scores."""
    return run(
        *(
            worked("So.", id=f"{name}{n}", opening=size + n, score=score, **tagged(key, name))
            for name, (size, scores) in groups.items()
            for n, score in enumerate(scores)
        )
    )


def tagged(key, name):
    return {"tags_json": json.dumps({key: name, "team": name})}


def compared(out, *options):
    return json.loads(cli("compare", out.folder, "--json", "--by", *options).stdout)


def test_agreeing_on_a_few_examples_leaves_room_for_a_difference(run):
    groups = {"cheap": (500, 1), "dear": (9000, 1), "poor": (100, 0)}
    out = run(
        *(
            worked("So.", id=f"{v}{n}", opening=size, score=score, example=str(n), **tagged("v", v))
            for v, (size, score) in groups.items()
            for n in range(8)
        )
    )
    result = compared(out, "v")
    same, lower = (match["changes"][0] for match in result["matches"])
    assert (same["low"], same["high"]) == pytest.approx((-0.196, 0.196), abs=0.001)
    assert (lower["low"], lower["verdict"]) == (-1, "worse")
    assert (result["to_ship"], result["possible_shortfall"]) == ("cheap", -same["low"])


def test_paired_scores_between_pass_and_fail_get_students_interval(run):
    groups = {"a": [0.25] * 15, "b": [0.75] * 6 + [0.25] * 9}
    out = run(
        *(
            worked("So.", id=f"{v}{n}", score=score, example=str(n), **tagged("v", v))
            for v, scores in groups.items()
            for n, score in enumerate(scores)
        )
    )
    score = compared(out, "v")["matches"][0]["changes"][0]
    # Six of 15 differences are 0.5, and Student's t for 14 degrees is 2.145.
    assert score["high"] - 0.2 == pytest.approx(2.145 * (0.06 / 14) ** 0.5, rel=0.01)


def test_judges_and_trials_are_not_said_to_lack_text(run):
    out = run(*(worked("So.", "Thus.", id=each, purpose=each) for each in ("run", "optimisation")))
    assert (out.totals["scored_sessions"], "Not scored" in out.markdown) == (1, False)


def test_without_scores_there_is_a_table_and_no_choice(run):
    out = scored_groups(run, "v", {"a": (2000, [None] * 5), "b": (1000, [None] * 5)})
    result = compared(out, "v")
    (match,) = result["matches"]
    assert (result["to_ship"], match["paired_examples"]) == (None, 0)
    assert [each["verdict"] for each in match["changes"][:2]] == ["too_little_data", "better"]
    printed = cli("compare", out.folder, "--by", "v").stdout
    assert ("Ship" in printed, "Score" in printed, "Cost change" in printed) == (False, False, True)


def test_the_cheapest_group_that_is_not_clearly_worse_is_the_one_to_ship(run):
    groups = {
        "a": (500, [0, 0.1] * 4),
        "b": (9000, [0.7, 1] * 4),
        "c": (2000, [0.6, 1] * 4),
        # Two scores are too few to show that it is good enough.
        "d": (100, [1, 1]),
    }
    out = scored_groups(run, "v", groups)
    result = compared(out, "v", "--against", "b")
    assert (result["baseline"], result["best"], result["to_ship"]) == ("b", "b", "c")
    assert [match["value"] for match in result["matches"]] == ["a", "c", "d"]
    assert result["possible_shortfall"] == pytest.approx(-result["matches"][1]["changes"][0]["low"])
    printed = cli("compare", out.folder, "--by", "v").stdout
    assert printed.startswith("Ship v=c. It scores 0.80, against 0.85 for b.")
    assert (printed.count("baseline"), "└" in printed) == (2, True)
    assert out.markdown.count("### Which to ship") == 1
    assert compared(out, "team")["to_ship"] is None
    assert cli("compare", out.folder, "--by", "v", "--against", "z").exit_code == 2
