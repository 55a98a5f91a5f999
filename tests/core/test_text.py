"""Small files as people save them: the outcomes, the config file and a policy."""

import pytest

from ctxrot_pipeline.config.resolving import resolve
from ctxrot_pipeline.policies.files import load_policy
from ctxrot_pipeline.stages.fleet.outcomes import read_outcomes

FILES = {
    "outcomes.csv": (
        "session_id;success;remark\r\ncafé-1;yes;a, b, c\r\n",
        lambda path: next(iter(read_outcomes(path).scores)),
    ),
    "config.toml": (
        '[filters]\r\nagents = "café-1"\r\n',
        lambda path: resolve({}, path, unused=()).filters.agents[0],
    ),
    "policy.toml": (
        '[policy]\r\nname = "mask"\r\nmodel = "café-1"\r\n',
        lambda path: load_policy(path).settings["model"],
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_usual_encoding_gives_the_same_text(name, encoding, tmp_path):
    text, read = FILES[name]
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    assert read(path) == "café-1"


@pytest.mark.parametrize("name", FILES)
def test_a_stray_byte_changes_nothing_around_it(name, tmp_path):
    text, read = FILES[name]
    remark = b"other;no;\xff\r\n" if name.endswith("csv") else b"# \xff\r\n"
    (path := tmp_path / name).write_bytes(text.encode() + remark)
    assert read(path) == "café-1"


@pytest.mark.parametrize("separator", ",;\t|")
def test_every_usual_separator_is_found(separator, tmp_path):
    rows = [("remark", "Session ID", "success"), ('"a, b; c"', "one", "0"), ("", "two", "TRUE")]
    (path := tmp_path / "o.csv").write_text("Results\n" + "\n".join(map(separator.join, rows)))
    assert read_outcomes(path).scores == {"one": 0, "two": 1}
