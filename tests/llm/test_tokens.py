import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.llm import tokens
from tests.builders import record, step

TRACE = record(step("look", (100, 1), tool=("read", {}, "internationalization is hard")))
PATIENT = Limits(tokenizer_wait_seconds=120)


@pytest.fixture(autouse=True)
def nothing_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback that has nothing, and answers only while `answers` is set."""
    answers = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if answers.wait(30):
                self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        yield answers
        answers.set()
        server.shutdown()


def test_gpt2_is_downloaded_once_and_a_damaged_copy_is_replaced(run, tmp_path, request):
    saved = tmp_path / "assets" / "ctxrot-pipeline" / "gpt2.tkz"
    saved.parent.mkdir(parents=True)
    saved.write_bytes(b"damaged")
    out = run(TRACE, tokenizer="gpt2", limits=PATIENT)
    assert out.summary["tokenizer"] == {"name": "gpt2", "fallback_reason": None}
    assert out.tool_calls["output_tokens"].to_list() == [4]
    assert "characters / 4" not in out.html
    request.getfixturevalue("hub").set()
    assert run(tokenizer="gpt2").summary["tokenizer"]["name"] == "gpt2"
    assert run(tokenizer=str(saved)).tool_calls["output_tokens"].to_list() == [4]


@pytest.mark.parametrize(
    ("answers", "limits", "reason"),
    [(False, Limits(tokenizer_wait_seconds=1), "took more than 1"), (True, PATIENT, "failed")],
)
def test_without_the_tokenizer_characters_stand_in(run, hub, answers, limits, reason):
    if answers:
        hub.set()
    out = run(TRACE, tokenizer="gpt2", limits=limits)
    assert out.tool_calls["output_tokens"].to_list() == [7]
    for report in (out.html, out.markdown):
        assert "characters / 4" in report
        assert f"its download {reason}" in report


def test_only_a_session_without_usage_needs_the_download(run, tmp_path):
    out = run(TRACE, tokenizer="auto", limits=PATIENT)
    assert out.summary["tokenizer"] == {"name": "auto", "fallback_reason": None}
    # Its 28 characters, at 3.3 a token.
    assert out.tool_calls["output_tokens"].to_list() == [9]
    assert not (tmp_path / "assets").exists()
    uncounted = record(step("look", tool=("read", {}, "internationalization is hard")), id="s2")
    out = run(TRACE, uncounted, tokenizer="auto", limits=PATIENT)
    sizes = out.tool_calls.join(out.sessions, on="session_key").select(
        "session_id", "output_tokens"
    )
    assert (sorted(sizes.rows()), out.summary["tokenizer"]["name"]) == (
        [("s1", 9), ("s2", 4)],
        "auto",
    )


def test_after_a_failed_download_no_command_waits_again_for_an_hour(hub, tmp_path, monkeypatch):
    tries, download = [], tokens._download
    monkeypatch.setattr(tokens, "_download", lambda *given: tries.append(1) or download(*given))
    first, second = (tokens.prepare_counter("gpt2", 0.2) for _ in range(2))
    assert (len(tries), second, first.name) == (1, first, "chars")
    (note,) = tmp_path.rglob("*.failed")
    os.utime(note, (0, time.time() - 3601))
    tokens.prepare_counter("gpt2", 0.2)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    tokens.prepare_counter("gpt2", 0.2)
    assert len(tries) == 3
