"""Help that starts short. `--help-all` lists every option."""

from typing import Any

from typer.core import TyperCommand

HOW_TO_START = """\
Find context rot in the traces of LLM agents.

  ctxrot-pipeline usage             see what each day cost
  ctxrot-pipeline lessons           see what keeps going wrong, and what stops it
  ctxrot-pipeline run               write the report
  ctxrot-pipeline analyze           look at the latest session
  ctxrot-pipeline tui               browse all sessions in the terminal

They find the traces in the usual places. --input PATH names others.
ctxrot-pipeline --help lists every command."""

# What --help shows of a command that has more than a few options.
_COMMON = {
    "Input": ("--input", "--config", "--outcomes", "--keep"),
    "Which sessions": ("--since", "--until", "--agent", "--model", "--project", "--tag"),
    "The report": (
        "--output",
        "--open",
        "--content",
        "--publish",
        "--notify",
        "--what-if",
        "--json",
    ),
    "Checks": ("--baseline", "--fail-on-regression", "--fail-if"),
    "Deep analysis": ("--deep", "--budget-usd"),
    "Schedule": ("--cron", "--interval"),
}
_FEW_OPTIONS = 30
_HELP_ALL, _WANTS_ALL = "--help-all", "wants_all_help"


class GroupedHelp(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_WANTS_ALL] = _HELP_ALL in args
        return super().parse_args(ctx, ["--help" if each == _HELP_ALL else each for each in args])

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if len(self.params) <= _FEW_OPTIONS:
            super().format_options(ctx, formatter)
            return
        records = {each.opts[0]: each.get_help_record(ctx) for each in self.get_params(ctx)}
        groups = {
            title: [records.pop(flag) for flag in flags if flag in records]
            for title, flags in _COMMON.items()
        }
        others = list(filter(None, records.values()))
        if not ctx.meta.get(_WANTS_ALL):
            others = [(_HELP_ALL, f"Show {len(others)} more options.")]
        for title, rows in {**groups, "Other options": others}.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
