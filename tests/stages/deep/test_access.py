"""Which key goes to which model."""

import pytest

from ctxrot_pipeline.config import DeepSettings, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.stages.deep.access import endpoints, require_access

CLAUDE = "anthropic/claude-haiku-4-5"
GATEWAY = "http://127.0.0.1:1/v1"


@pytest.fixture(autouse=True)
def no_other_provider(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_API_BASE"):
        monkeypatch.delenv(name, raising=False)


def keys(flag=None, **settings):
    config = RunConfig((), deep=DeepSettings(env_file=None, **settings))
    return [each.api_key for each in endpoints(config, flag)]


def test_a_key_that_names_no_provider_goes_only_where_the_main_model_is(monkeypatch):
    assert keys("flag") == ["flag", "flag"]
    assert keys("flag", sub_model=CLAUDE) == keys("flag", model=CLAUDE) == ["flag", None]
    assert keys("flag", sub_model=CLAUDE, api_base=GATEWAY) == ["flag", "flag"]
    monkeypatch.setenv("API_KEY", "plain")
    assert keys(sub_model=CLAUDE, api_base=GATEWAY) == ["plain", "plain"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "own")
    assert keys("flag", sub_model=CLAUDE) == ["flag", "own"]


def test_openais_key_goes_to_no_other_providers_model_at_any_address(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    assert keys(sub_model=CLAUDE, api_base=GATEWAY) == ["openai", None]
    assert keys(model=CLAUDE, api_base=GATEWAY) == [None, "openai"]


def test_a_sub_model_without_its_own_key_is_told_which_to_set():
    settings = DeepSettings(env_file=None, model=CLAUDE, budget_usd=1)
    with pytest.raises(UsageError, match=f"is for {CLAUDE}, so set OPENAI_API_KEY"):
        require_access(endpoints(RunConfig((), deep=settings), "flag"), settings)


def access(tmp_path, monkeypatch, environment, file, flag=None):
    """Each variable's value says where it stands and what it is called."""
    for name in environment.split():
        monkeypatch.setenv(name, f"env {name}")
    (path := tmp_path / ".env").write_text("".join(f"{n}=file {n}\n" for n in file.split()))
    main, _ = endpoints(RunConfig((), deep=DeepSettings(env_file=path)), flag)
    assert str(main.api_key) not in repr(main) or main.api_key is None
    return main.api_base, main.api_key


@pytest.mark.parametrize(
    ("environment", "file", "flag", "address", "key"),
    [
        ("OPENAI_API_KEY", "API_BASE", None, None, "env OPENAI_API_KEY"),
        ("OPENAI_API_KEY", "API_BASE API_KEY", None, None, "env OPENAI_API_KEY"),
        ("", "API_BASE API_KEY", "flag", None, "flag"),
        ("API_KEY", "API_BASE", None, None, None),
        ("", "API_BASE", None, None, None),
        ("API_KEY", "API_KEY", None, None, None),
        ("API_KEY", "API_BASE API_KEY", None, "file API_BASE", "file API_KEY"),
        ("API_KEY", "OPENAI_API_KEY", None, None, "file OPENAI_API_KEY"),
        ("API_BASE API_KEY OPENAI_API_KEY", "", None, "env API_BASE", "env API_KEY"),
        ("API_BASE", "", None, "env API_BASE", None),
        ("OPENAI_API_BASE API_KEY", "", None, "env OPENAI_API_BASE", None),
        ("OPENAI_BASE_URL OPENAI_API_KEY", "", "flag", "env OPENAI_BASE_URL", "flag"),
        (
            "OPENAI_API_KEY",
            "OPENAI_API_BASE OPENAI_API_KEY",
            None,
            "file OPENAI_API_BASE",
            "file OPENAI_API_KEY",
        ),
    ],
)
def test_an_address_gets_only_a_key_that_was_meant_for_it(
    tmp_path, monkeypatch, environment, file, flag, address, key
):
    assert access(tmp_path, monkeypatch, environment, file, flag) == (address, key)


@pytest.mark.parametrize(
    ("environment", "file", "flag"),
    [
        ("OPENAI_API_KEY", "OPENAI_API_BASE", None),
        ("", "OPENAI_API_BASE OPENAI_API_KEY", "flag"),
        ("", "API_BASE OPENAI_API_KEY", None),
        ("API_BASE OPENAI_API_KEY", "", None),
    ],
)
def test_an_address_without_its_key_is_neither_used_nor_passed_over(
    tmp_path, monkeypatch, environment, file, flag
):
    with pytest.raises(UsageError, match="Give --api-base"):
        access(tmp_path, monkeypatch, environment, file, flag)


def test_an_env_file_cannot_claim_a_key_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "mine")
    (path := tmp_path / ".env").write_text(f"API_BASE={GATEWAY}\nAPI_KEY=${{OTHER_KEY}}\n")
    assert endpoints(RunConfig((), deep=DeepSettings(env_file=path)), None)[0].api_key != "mine"


def test_the_address_is_shown_without_its_password():
    settings = DeepSettings(env_file=None, api_base="http://me:walnut7@127.0.0.1:1/v1")
    assert endpoints(RunConfig((), deep=settings), None)[0].shown_address == (
        "http://me:[REDACTED]@127.0.0.1:1/v1"
    )
