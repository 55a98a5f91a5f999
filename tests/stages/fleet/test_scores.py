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
