"""Our schema against opentraces' own model."""

import json
import random

import jsonschema
import pydantic
import pytest
from opentraces_schema import TraceRecord

from ctxrot_pipeline.config import Profile
from ctxrot_pipeline.core.problems import Location, Severity
from ctxrot_pipeline.core.schema_files import load_schema
from ctxrot_pipeline.inputs.json_values import parse_record
from ctxrot_pipeline.traces.validation.records import check_for_producer
from tests.mutations import REMOVE, REPLACEMENTS, mutated, paths, replaced
from tests.support import FIXTURES, ROOT

FULL = json.loads((FIXTURES / "opentraces-every-field.json").read_text())
STRICT = load_schema("opentraces-0.3.0")


def reference_accepts(text):
    try:
        TraceRecord.model_validate_json(text, strict=True)
    except pydantic.ValidationError:
        return False
    return True


def errors(text):
    problems = check_for_producer(
        parse_record(text.encode(), Location("f", 1), 200), Profile.STRICT
    )
    return [problem for problem in problems if problem.severity is Severity.ERROR]


def choices(node):
    if isinstance(node, dict):
        yield from node.get("enum", ())
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from choices(child)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "schemas").glob("*.json")), ids=lambda path: path.name
)
def test_each_schema_is_valid_2020_12(path):
    schema = json.loads(path.read_text())
    assert schema["$schema"] == jsonschema.Draft202012Validator.META_SCHEMA["$id"]
    jsonschema.Draft202012Validator.check_schema(schema)


def test_the_fixture_sets_every_field_of_the_model():
    assert TraceRecord.model_validate(FULL).model_dump() == FULL


def test_every_single_change_gets_the_reference_verdict_and_a_full_explanation():
    words = {*choices(TraceRecord.model_json_schema()), *choices(STRICT)}
    for path in paths(FULL):
        for value in (REMOVE, *REPLACEMENTS, *words, float("nan"), float("inf"), "\ud800"):
            text = json.dumps(replaced(FULL, path, value))
            found = errors(text)
            assert (not found) == reference_accepts(text), (path, value)
            for problem in found if value != "\ud800" else ():
                assert problem.location.pointer.startswith("".join(f"/{key}" for key in path))
                assert all((problem.expected, problem.found, problem.hint))


def test_mutated_records_get_the_reference_verdict_from_any_2020_12_validator():
    dice, plain, verdicts = random.Random(11), jsonschema.Draft202012Validator(STRICT), []
    for _ in range(1500):
        text = json.dumps(mutated(FULL, dice, dice.randint(1, 3)))
        verdicts.append(reference_accepts(text))
        assert (not errors(text)) == verdicts[-1], text
        # To JSON Schema 1.0 is an integer, and to the model it is not, so spell it another way.
        text = text.replace(": 1.0", ": 0.9")
        assert plain.is_valid(json.loads(text)) == reference_accepts(text), text
    assert 100 < sum(verdicts) < 1400


def test_the_ctxrot_profile_differs_only_where_the_dialect_does():
    profile, strict = load_schema("opentraces-0.3.0-ctxrot"), load_schema("opentraces-0.3.0")
    for schema in (profile, strict):
        del schema["title"], schema["description"]
    wider, narrower = (schema["$defs"]["step"]["properties"] for schema in (profile, strict))
    added = {
        key: set(wider.pop(key)["enum"]) ^ set(narrower.pop(key)["enum"])
        for key in ("role", "call_type")
    }
    assert added == {"role": {"assistant"}, "call_type": {"action", "sub_query"}}
    assert wider.pop("messages").keys() == {"description"}
    assert profile == strict
