import json

import pytest

from ctxrot_pipeline.redaction import REDACTED, Redactor
from tests.builders import record, step
from tests.deep_support import SECRET, looping
from tests.support import cli, run_fleet, write_jsonl

# Put together here, so that no scanner takes this file for a leak.
FILL = "Zx9" * 12
PLANTED = [
    *(
        f"use {prefix}{FILL} now"
        for prefix in ("sk-", "sk-ant-api03-", "ghp_", "xoxb-", "AIza", "hf_")
    ),
    "id AKIA" + "ZX9Q" * 4,
    f"eyJ{FILL}.eyJ{FILL}.{FILL}",
    f"Authorization: Bearer {FILL}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{FILL}\n{FILL}\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN PRIVATE KEY-----\n{FILL} and the output was cut",
    "postgres://app:Zx9p@ss@db:5432/shop",
    "PATH=/bin\nexport DB_PASSWORD='Zx9 two words'\nAWS_SECRET_ACCESS_KEY=Zx9/abc",
    '{"api_key": "Zx9abc"}',
    "client_secret: Zx9abcdef",
    "mysql --password Zx9abc",
    "to:\nZx9.b+c@mail.example.org",
]


@pytest.mark.parametrize("text", PLANTED)
def test_secrets_go_from_text_and_from_json_within_it(text):
    for form in (text, json.dumps({"output": text})):
        for redacted in (Redactor().text(form), Redactor().value(form)):
            assert REDACTED in redacted
            assert "zx9" not in redacted.lower()
    assert json.loads(Redactor().value(json.dumps([text])))


@pytest.mark.parametrize(
    "text",
    [
        "token = next(tokens)",
        "max_tokens: 100000, task-management-dashboard-v2",
        "@decorator\nimport pkg@1.2.3",
        "http://localhost:8000/a@b",
        "3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize("export_format", ["opentraces", "ctxrot"])
def test_an_export_is_redacted_on_request_and_still_reads(traces, tmp_path, export_format):
    write_jsonl(traces / "a.jsonl", [looping()])
    (config := tmp_path / "c.toml").write_text("[redaction]\npatterns = ['CASE-(?P<secret>\\d+)']")
    command = ("export", "-i", traces, "-f", export_format, "--config", config)
    assert SECRET in cli(*command).stdout
    (path := tmp_path / "e.jsonl").write_text(text := cli(*command, "--redact").stdout)
    assert [secret for secret in (SECRET, "hunter2", "ann@", "4711") if secret in text] == []
    assert "CASE-[REDACTED]" in text
    out = run_fleet(path, tmp_path / "out")
    assert (out.problems.height, out.spans("loop")) == (0, [("loop", 1, 6)])


def test_a_problem_message_shows_no_part_of_a_key(run):
    out = run(record(step("a", timestamp=f"at about ten, with the key {SECRET}")))
    assert REDACTED in out.problems["message"][0]
    assert "sk-proj" not in out.html + "".join(out.problems["message"])
