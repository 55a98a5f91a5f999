"""The wheel, used from outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, SAMPLES, Output, cli, cli_process, free_port


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python with the wheel's package ahead of the checkout's, and our dependencies."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", wheel], check=True)

    def python(*arguments):
        env = {**os.environ, "PYTHONPATH": str(folder / "site")}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, env=env, cwd=folder, capture_output=True, text=True, check=True
        ).stdout

    assert python("-c", "import ctxrot_pipeline as c; print(c.__file__)").startswith(str(folder))
    return python


def test_the_wheel_holds_every_file_of_the_package_and_the_schemas(installed):
    listing = (
        "import glob; print(*glob.glob('**', root_dir='site/ctxrot_pipeline', recursive=True))"
    )
    package = ROOT / "ctxrot_pipeline"
    wanted = {
        str(path.relative_to(package))
        for path in package.rglob("*")
        if "__pycache__" not in path.parts
    }
    wanted |= {str(path.relative_to(ROOT)) for path in (ROOT / "schemas").iterdir()}
    assert wanted <= set(installed("-c", listing).split())


def test_the_wheel_runs_and_validates(installed, tmp_path):
    program = "site/bin/ctxrot-pipeline"
    installed(program, "run", "-i", SAMPLES, "-o", tmp_path / "out", "--tokenizer", "chars")
    assert Output(tmp_path / "out").totals["sessions"] == 74
    assert installed(program, "validate", SAMPLES / "opentraces").startswith("Passed")


def test_doctor_says_what_is_missing_and_never_shows_a_secret(tmp_path):
    env = {
        "HF_HOME": str(tmp_path),
        "HF_ASSETS_CACHE": str(tmp_path),
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api",
        "OPENAI_API_KEY": "not-to-be-shown",
    }
    result = cli_process("doctor", env=env, cwd=tmp_path)
    lines = {line.split()[0]: line for line in result.stdout.splitlines()}
    assert "ready      When a trace without usage first needs it" in lines["Tokenizer"]
    assert "ready      Found for openai/" in lines["Keys"]
    assert "not ready  The Prefect server in PREFECT_API_URL does not answer" in lines["Prefect"]
    assert result.returncode == 0
    assert "not-to-be-shown" not in result.stdout + result.stderr


def test_the_shell_is_offered_commands_and_options(installed, monkeypatch):
    for name, value in (("_CTXROT_PIPELINE_COMPLETE", "complete_bash"), ("COMP_CWORD", "2")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMP_WORDS", "ctxrot-pipeline serve --cr")
    assert installed("site/bin/ctxrot-pipeline").split() == ["--cron"]


@pytest.mark.parametrize(
    ("env", "has_colour"),
    [({}, False), ({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False)],
)
def test_colour_needs_a_terminal_and_no_objection(env, has_colour, monkeypatch):
    for name, value in {"TERM": "xterm", "FORCE_COLOR": None, "NO_COLOR": None, **env}.items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(
            name, value
        )
    assert ("32m" in cli("validate", SAMPLES / "opentraces").stdout) == has_colour
