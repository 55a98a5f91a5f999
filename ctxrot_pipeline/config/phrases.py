"""The word lists that findings depend on. A config file's [phrases] adds to them."""

from dataclasses import dataclass

from ctxrot_pipeline.config.declaring import Names, setting


@dataclass(frozen=True)
class Phrases:
    push_back: Names = setting((), "Words with which your users say that work is wrong.")
    done: Names = setting((), "Words with which your agent says that it has finished.")
    concession: Names = setting((), "Words with which it admits a mistake.")
    cause: Names = setting((), "More words with which it announces a fault's cause.")
    harness: Names = setting((), "More openings of what a harness sends as the user.")
    interrupt: Names = setting((), "More openings of its note that the user interrupted.")
    rejection: Names = setting((), "More openings of the result of a call that the user refused.")
    cancellation: Names = setting((), "The same for a call that the harness never ran.")

    def with_built_in(self, name: str) -> tuple[str, ...]:
        return (*_BUILT_IN.get(name, ()), *getattr(self, name))


# Letter case doesn't matter, and neither does the shape of an apostrophe. Push-back, claims of
# being done and concessions have no list here, since classifiers find them.
_BUILT_IN = {
    "cause": (
        "root cause",
        "found it",
        "found the bug",
        "found the issue",
        "found the problem",
        "the real issue",
        "the real problem",
        "the actual issue",
        "the actual problem",
        "i see the issue",
        "i see the problem",
        "now i see",
        "now i understand",
        "the culprit",
    ),
    "harness": (
        "<command-",
        "<local-command-",
        "<system-reminder",
        "<task-notification",
        "<bash-",
        "<ide_",
        "<user-prompt-submit-hook",
        "<teammate-message",
        "<subagent_notification",
        "<skill",
        "<user_shell",
        "<user_action",
        "<environment_context",
        "caveat: the messages below",
        "base directory for this skill",
        "stop hook feedback",
        "continue from where you left off",
        "[image: ",
        "tool loaded",
        "this session is being continued",
        "another language model started",
        "system: please continue",
        "implement the following plan:",
        "continue if you have next steps",
        "the following tool was executed by the user",
        "the user wants to clarify these questions",
    ),
    "interrupt": ("[request interrupted by user", "<turn_aborted"),
    "rejection": (
        "the user doesn't want to proceed",
        "the user doesn't want to take this action",
        "the user rejected",
        "user rejected",
        "error: the user rejected",
        "exec command rejected by user",
        "patch rejected by user",
        "[operation cancelled] reason: user",
        "user cancelled",
        "user denied",
    ),
    "cancellation": (
        "<tool_use_error>sibling tool call errored",
        "<tool_use_error>cancelled",
        "[request interrupted by user",
        "tool execution aborted",
        "aborted by user",
        "[operation cancelled]",
        "interrupted by user",
        "[tool execution was interrupted",
    ),
}
