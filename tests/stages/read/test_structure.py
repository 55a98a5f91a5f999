import pytest

from ctxrot_pipeline.stages.read.signs.structure import is_structured


@pytest.mark.parametrize(
    ("start", "is_numbering"),
    [("{}. ", True), ("\xa0 {}) ", True), ("## ({}) ", True), ("é{}. ", False), ("1. {}. ", False)],
)
def test_lines_that_differ_only_in_their_numbering_are_no_listing(start, is_numbering):
    text = "\n".join(start.format(n) + "the same once more" for n in range(90))
    assert is_structured(text) is not is_numbering
