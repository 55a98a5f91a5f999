import pytest

from examples.scripted_model import serve
from tests.builders import worked
from tests.stages.deep.support import KEY, looping
from tests.support import Output, cli, write_jsonl


@pytest.fixture
def deep(traces, tmp_path):
    def run(analyst, *options, sessions=2, fleet=None):
        # Each loops on a tool of its own, and so is a group of its own.
        fleet = fleet or [looping(f"s{n}", 4 + n, f"look{n}") for n in range(sessions)]
        write_jsonl(traces / "a.jsonl", [*fleet, worked("fine", id="healthy")])
        with serve(analyst) as server:
            access = ("--api-base", server.api_base, "--api-key", KEY, "--rpm", 6000)
            done = cli(
                "run",
                "-i",
                traces,
                "-o",
                tmp_path / "out",
                "--tokenizer",
                "chars",
                "--deep",
                *access,
                *options,
            )
        assert done.exit_code == 0, done.stderr
        out = Output(tmp_path / "out")
        out.printed, out.server, out.statuses = (
            done.output,
            server,
            out.diagnoses["status"].to_list(),
        )
        return out

    return run


@pytest.fixture
def no_sandbox(monkeypatch):
    """For tests of what follows the last round: the model's code is not run at all."""
    monkeypatch.setattr("ctxrot_pipeline.stages.deep.sandbox.prepare_sandbox", lambda _: ["unused"])
    monkeypatch.setattr("dspy.PythonInterpreter.start", lambda _: None)
    monkeypatch.setattr("dspy.PythonInterpreter.execute", lambda *_, **__: "Nothing.")
