"""The ways in which a run's settings can name a policy."""

from pathlib import Path

import pytest

from ctxrot_pipeline import ContextManager
from ctxrot_pipeline.config import PolicyChoice, ReplaySettings, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.policies.files import policy_choices, with_loaded_policies
from ctxrot_pipeline.policies.registry import build, settings_for
from ctxrot_pipeline.policies.simple import Mask


def test_names_files_objects_and_stored_choices_load_once_each_under_their_own_labels(tmp_path):
    files = [tmp_path / folder / "p.toml" for folder in "ab"]
    for keep, path in enumerate(files, start=1):
        path.parent.mkdir()
        path.write_text(f'[policy]\nname = "mask"\nkeep = {keep}')
    stored = PolicyChoice("stored", {"name": "mask", "keep": 3})
    given = (
        "recorded",
        "mask",
        "mask",
        files[0],
        str(files[1]),
        stored,
        Mask(keep=4),
        Mask(keep=5),
    )
    config = with_loaded_policies(RunConfig((), replay=ReplaySettings(policies=given)))
    assert {each.label: build(each.settings).keep for each in policy_choices(config)} == {
        "mask": 10,
        "p.toml": 1,
        str(files[1]): 2,
        "stored": 3,
        "Mask": 4,
        "Mask 8": 5,
    }
    assert with_loaded_policies(config) == config


def configured(table):
    replay = ReplaySettings(configured=PolicyChoice("configured", table))
    return with_loaded_policies(RunConfig((), config_file=Path("c.toml"), replay=replay))


def test_the_policy_table_is_split_by_agent():
    config = configured({"name": "mask", "agents": {"small": {"keep": 2}}})
    assert settings_for(policy_choices(config)[-1], "small") == {"name": "mask", "keep": 2}
    assert with_loaded_policies(config) == config


def test_a_wrong_policy_table_names_the_config_file():
    with pytest.raises(UsageError, match=r"The config file c\.toml is invalid: .*'kep'"):
        configured({"name": "mask", "agents": {"small": {"kep": 2}}})


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("deepseek-chat", 131_072),
        ("deepseek/deepseek-chat", 131_072),
        ("gpt-4o", 128_000),
        ("gpt-4o-mini", 128_000),
        ("o3", 200_000),
        ("o3-mini", 200_000),
        ("llama-3.3-70b-versatile", 128_000),
        ("groq/llama-3.3-70b-versatile", 128_000),
        ("mistral/mistral-large-latest", 128_000),
    ],
)
def test_each_model_that_digitorn_lists_has_its_window(model, window):
    assert ContextManager("digitorn-truncate", model=model).window == window


def test_an_agents_summary_brain_inherits_no_key_and_a_missing_one_is_named(tmp_path, caplog):
    (path := tmp_path / "app.yaml").write_text(
        """
context: {max_tokens: 400, keep_recent: 1, summary_brain: {model: a, config: {api_key: for-a}}}
agents:
  - {id: same}
  - {id: other, brain: {context: {summary_brain: {model: b, config: {base_url: "http://b"}}}}}
  - {id: unset, brain: {context: {summary_brain: {model: c, config: {api_key: "{{env.NO_C}}"}}}}}
"""
    )
    asked, messages = [], [{"role": role, "content": "x" * 600} for role in ("user", "assistant")]
    for agent in ("same", "other", "unset"):
        manager = ContextManager(path, agent=agent, summarize=asked.append, keep_task=False)
        manager.manage(messages)
    addressed = [(each.model, each.api_base, each.api_key) for each in asked]
    assert addressed == [("a", None, "for-a"), ("b", "http://b", None), ("c", None, None)]
    assert "the variable NO_C, which is not set" in caplog.text


def brain_file(folder, config):
    brain = f"{{provider: deepseek, model: small, config: {{{config}}}}}"
    path = folder / "app.yaml"
    path.write_text(f"context: {{max_tokens: 400, keep_recent: 1, summary_brain: {brain}}}")
    return path


@pytest.mark.parametrize("key", ["its-key", "'{{env.BRAIN_KEY}}'"])
@pytest.mark.parametrize(
    ("address", "settings", "sent"),
    [
        ("null", {"summary_model": "openai/gpt-4o"}, (None, None)),
        ("null", {"summary_api_base": "http://b"}, ("http://b", None)),
        ("null", {"summary_model": "deepseek/large"}, (None, "its-key")),
        ("'http://a'", {"summary_model": "large"}, ("http://a", "its-key")),
        ("'http://a'", {"summary_api_base": None}, (None, None)),
        # An empty address would be taken for OpenAI's.
        ("''", {}, (None, "its-key")),
    ],
)
def test_a_key_goes_only_where_its_file_says(key, address, settings, sent, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAIN_KEY", "its-key")
    path, asked = brain_file(tmp_path, f"base_url: {address}, api_key: {key}"), []
    manager = ContextManager(path, summarize=asked.append, keep_task=False, **settings)
    manager.manage([{"role": role, "content": "x" * 600} for role in ("user", "assistant")])
    assert [(each.api_base, each.api_key) for each in asked] == [sent]


def test_an_error_in_the_yaml_gives_its_place_and_not_the_key_there(tmp_path):
    with pytest.raises(UsageError, match=r"at line 1, column \d+") as raised:
        ContextManager(brain_file(tmp_path, "api_key: 'its-key"))
    assert "its-key" not in str(raised.value)
