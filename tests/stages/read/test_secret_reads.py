"""The result of a call that reads secrets is quoted nowhere."""

import json

import pytest

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.config.tool_map import ToolMap
from ctxrot_pipeline.stages.read.secret_reads import WITHHELD, reads_secrets
from ctxrot_pipeline.stages.read.texts import session_texts
from ctxrot_pipeline.traces.model import ToolCall
from tests.builders import lm_call, native, record, step, tool_row, user
from tests.support import cli, measured, write_jsonl

# No rule of the redaction would take either line for a secret.
ENV_FILE = "SHOP=marmot\nVAULT=quiver harbour\n"


@pytest.mark.parametrize(
    "command",
    [
        *("cat .env", "cd app && head -5 ../.env.local", "grep SHOP prod.env", "sort < .env"),
        *("env", "sudo env | sort", "printenv SHOP", "export -p", "docker exec web env"),
        *("cat ~/.aws/credentials", "jq . service-account.json", "cat ~/.ssh/id_ed25519"),
        *("ssh db 'cat /etc/shadow'", "gh auth token", "kubectl -n a get secret b -o yaml"),
        "python -c \"print(open('.env').read())\"",
        *("echo $STRIPE_KEY", "git show HEAD:.env", ["bash", "-lc", "cat .npmrc"]),
    ],
    ids=str,
)
def test_these_commands_read_secrets(command):
    assert reads_secrets(ToolCall("Bash", arguments={"command": command}), ToolMap())


@pytest.mark.parametrize(
    "command",
    [
        *("cat .env.example", "ls -la .env", "source .env && make test", "env CI=1 go test"),
        *("set -e", "cat src/secrets.py", "cat id_rsa.pub", "echo $HOME", "cat src/env.ts"),
        *("git commit -m 'cat .env no more'", "grep -rn process.env src", "grep -r printenv ."),
        *("rg credentials docs", "git commit -m 'Wait\n\nIt ran gh auth token too soon.'"),
    ],
)
def test_these_do_not(command):
    assert not reads_secrets(ToolCall("Bash", arguments={"command": command}), ToolMap())


def test_any_tool_that_names_such_a_file_reads_secrets():
    def reads(name, arguments):
        return reads_secrets(ToolCall(name, arguments=arguments), ToolMap())

    assert reads("Read", {"file_path": "C:\\shop\\.env"})
    assert reads("open", {"paths": ["a.py", "secrets.yaml"]})
    assert reads("mcp__vault__get_secret", None)
    assert not reads("Write", {"file_path": ".gitignore", "content": ".env"})


@pytest.fixture(params=["results", "prompts"])
def trace(request, traces):
    """In one the result stands by itself. In the other a recorded prompt repeats it, as JSON."""
    if request.param == "results":
        read = step("a", (100, 5), ("Read", {"file_path": ".env"}, ENV_FILE))
        other = step("b", (200, 5), ("Read", {"file_path": "a.py"}, "walnut"))
        session = record(read, other, step("c", (300, 5)))
    else:
        later = [
            user("go"),
            user(json.dumps({"output": ENV_FILE})),
            user(ENV_FILE[:15] + "…walnut"),
        ]
        calls = (lm_call("a", prompt=[user("go")]), lm_call("b", prompt=later))
        session = native(*calls, tools=[tool_row(1, "bash", {"command": "env"}, ENV_FILE)])
    return write_jsonl(traces / "a.jsonl", [session])


def test_the_text_that_pages_the_tui_and_a_deep_analysis_quote_lacks_it(trace):
    tables = measured(trace)
    (text,) = session_texts(tables, tables.sessions["session_key"], RunConfig()).values()
    quoted = json.dumps([*text.texts(), text.prompt(2, [1, 2])])
    assert [word in quoted for word in ("marmot", "quiver", "walnut", WITHHELD)] == [0, 0, 1, 1]


@pytest.mark.parametrize("export_format", ["opentraces", "ctxrot"])
def test_an_export_has_it_only_without_redaction(trace, export_format):
    command = ("export", "-i", trace, "-f", export_format)
    exported = cli(*command).stdout
    assert [word in exported for word in ("marmot", "quiver", "walnut", WITHHELD)] == [0, 0, 1, 1]
    assert "quiver" in cli(*command, "--no-redact").stdout
