"""A command's flags, made from the declarations of the settings that it takes."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from msgspec.inspect import BoolType, FloatType, IntType

from ctxrot_pipeline.config.converting import SETTINGS
from ctxrot_pipeline.config.declaring import Setting, shape_of
from ctxrot_pipeline.config.resolving import OF_A_REPORT, only_given, resolve
from ctxrot_pipeline.core.errors import UsageError

CommandFunction = Callable[..., None]
_PARSED_AS: dict[type, type] = {BoolType: bool, IntType: int, FloatType: float}
_CONFIG = Setting(Path, None, "A TOML file of settings. Flags override it.", "--config", None)
_DB = Setting(Path, None, "A store to read, such as ctxrot.db.", "--db -d", None)


def every_flag(*, but: tuple[str, ...]) -> list[str]:
    return [name for name, each in SETTINGS.items() if each.flag and not name.startswith(but)]


def with_settings(
    *names: str,
    unused: tuple[str, ...] = OF_A_REPORT,
    renamed: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command `--config` and these settings' flags. Its first parameter gets the result.

    `unused` names the config file's settings that the command leaves alone.
    """
    flags = {name: SETTINGS[name].flag for name in names} | dict(renamed or {})
    shown = {name: SETTINGS[name].default for name in flags} | dict(defaults or {})
    added = [
        *(_parameter(name, SETTINGS[name], flag, shown[name]) for name, flag in flags.items()),
        _parameter("config_file", _CONFIG, _CONFIG.flag, None),
    ]
    if "inputs" in names:
        added.insert(1, _parameter("db", _DB, _DB.flag, None))

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def configured(config_file: str | None = None, **options: Any) -> None:
            given = only_given({name: options.pop(_identifier(name), None) for name in flags})
            # A command that reads no input may have a --db of its own.
            if "inputs" in names and (db := options.pop("db", None)) is not None:
                given["inputs"] = [_existing_store(db), *given.get("inputs", ())]
            spelling = {name: flag.split()[0] for name, flag in flags.items()}
            config = resolve(
                given, config_file, unused=unused, defaults=defaults, spelling=spelling
            )
            command(config, **options)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*added, *(each.replace(kind=each.KEYWORD_ONLY) for each in own)]
        configured.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        configured.__annotations__ = {each.name: each.annotation for each in parameters}
        return configured

    return decorate


def _existing_store(db: str) -> str:
    if not os.path.exists(db):  # noqa: PTH110 - Path.exists raises on a forbidden folder
        raise UsageError(f"There is no store at {db}; name one with --db, or traces with --input.")
    return db


def _identifier(name: str) -> str:
    return name.replace(".", "_")


def _parameter(name: str, setting: Setting, flag: str, default: Any) -> inspect.Parameter:
    """Its value is None unless the flag is given, so that the config file can set it."""
    repeats = get_origin(setting.type) is tuple
    kind: Any = list[str] if repeats else _PARSED_AS.get(type(shape_of(setting.type)), str)
    option = typer.Option(
        *flag.split(),
        help=f"{setting.help} Repeatable." if repeats else setting.help,
        metavar="PATH" if "Path" in str(setting.type) else "<str>" if repeats else None,
        show_default=bool(default) and _as_typed(default),
    )
    return inspect.Parameter(
        _identifier(name),
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _as_typed(default: object) -> str:
    if isinstance(default, tuple):
        return ", ".join(default)
    return "yes" if default is True else str(default)
