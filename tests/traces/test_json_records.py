import pytest

from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.inputs.json_records import in_groups
from ctxrot_pipeline.inputs.json_values import Record, parse_record

PLACE = Location("a.jsonl", 1)


@pytest.mark.parametrize(("start", "end"), [(b"[", b"]"), (b'{"a":', b"}")])
@pytest.mark.parametrize(
    ("innermost", "is_too_deep"), [(b'"[{"', False), (b"NaN", False), (b"[]", True), (b"{}", True)]
)
def test_only_objects_and_arrays_count_as_levels(start, end, innermost, is_too_deep):
    assert parse_record(start * 5 + innermost + end * 5, PLACE, 5).broken == is_too_deep


@pytest.mark.parametrize("size", [None, 1 << 20])
def test_a_record_that_may_be_large_is_handed_on_before_the_next_is_read(size):
    records = iter([Record(PLACE, number, size=size) for number in range(3)])
    assert [record.value for record in next(in_groups(records))] == [0]
    assert next(records).value == 1


def test_groups_hold_every_record_in_order():
    records = [Record(PLACE, number, size=10) for number in range(1000)]
    groups = list(in_groups(records))
    assert len(groups) > 1
    assert [record for group in groups for record in group] == records
