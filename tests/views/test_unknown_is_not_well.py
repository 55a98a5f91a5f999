"""A report says that all is well, or that nothing was wasted, only where it knows that."""

import pytest

from ctxrot_pipeline.config import Filters, ReplaySettings
from tests.builders import looping, record, simple, step


def test_all_is_well_is_said_only_when_it_is_so(run, traces):
    assert "All is well" in run(simple()).markdown
    assert "All is well" not in run(filters=Filters(agents=("nobody",))).markdown
    with (traces / "records.jsonl").open("a") as file:
        file.write("{broken\n{broken\n")
    assert "All is well" not in run().markdown
    flagged = run(looping("stuck"), replay=ReplaySettings(enabled=False))
    assert (flagged.totals["flagged"], "All is well" in flagged.markdown) == (1, False)


@pytest.mark.parametrize("where", ["another session", "the same session"])
def test_the_waste_of_an_unpriced_model_is_unknown_beside_priced_calls(run, where):
    turns = [step("again", (100 * n, 5), ("grep", {}, "no"), model="mystery") for n in range(1, 6)]
    priced = step("Done.", (90, 5), model="gpt-4o-mini")
    if where == "another session":
        out = run(record(*turns), record(priced, id="priced"))
    else:
        out = run(record(priced, *turns))
    assert out.totals["cost_usd"] > 0
    assert (out.totals["wasted_tokens"] > 0, out.totals["wasted_usd"]) == (True, None)
    assert out.finding("loop")["wasted_usd"] is None
    assert out.sessions.filter("flagged")["wasted_usd"].to_list() == [None]
    assert not [line for line in out.markdown.splitlines() if "Waste" in line and "$0.00 " in line]
