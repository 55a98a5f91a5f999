"""The only word lists that findings depend on. A config file's [phrases] adds to them."""

from dataclasses import dataclass

from ctxrot_pipeline.config.declaring import Names, setting


@dataclass(frozen=True)
class Phrases:
    push_back: Names = setting((), "More words with which a user says that work is wrong.")
    done: Names = setting((), "More words with which an agent says that it has finished.")
    concession: Names = setting((), "More words with which it admits a mistake.")
    cause: Names = setting((), "More words with which it announces a fault's cause.")
    harness: Names = setting((), "More openings of what a harness sends as the user.")
    interrupt: Names = setting((), "More openings of its note that the user interrupted.")
    rejection: Names = setting((), "More openings of the result of a call that the user refused.")
    cancellation: Names = setting((), "The same for a call that the harness never ran.")

    def with_built_in(self, name: str) -> tuple[str, ...]:
        return (*_BUILT_IN[name].split("|"), *getattr(self, name))


# Letter case doesn't matter, and neither does the shape of an apostrophe.
_BUILT_IN = {
    "push_back": "still not|still doesn't|still does not|still isn't|still fail|still broken|"
    "still get|still see|still show|still happen|still the same|still wrong|still no|still error|"
    "still crash|still there|not working|doesn't work|does not work|didn't work|did not work|"
    "isn't working|didn't help|didn't fix it|that didn't fix|this didn't fix|"
    "not fixed|same error|same issue|same problem|"
    "happened again|failed again|fails again|failing again|that's wrong|this is wrong|"
    "that's not|that is not|not what i|i said|i told you|i asked|you forgot|you missed|you broke|"
    "you didn't|you did not|why did you|why are you|are you sure|no no|nope|revert that|"
    "revert this|undo that|undo this|wtf|immer noch|toujours pas|sigue sin|sigue fallando|"
    "ainda não|всё ещё|не работает|还是不|仍然|不对|まだ|여전히",
    "done": "fixed|done|resolved|should work|should now|now works|works now|tests pass|"
    "all green|implemented|behoben|corrigé|corregido|исправлен|已修复|修正しました",
    "concession": "you're right|you are right|you're absolutely right|you're correct|"
    "i was wrong|my mistake|my bad|my fault|i apologi|apologies|sorry|i missed|i overlooked|"
    "i misread|i misunderstood|i assumed|i should have|i shouldn't have|du hast recht|"
    "vous avez raison|tienes razón|вы правы|你说得对|抱歉",
    "cause": "root cause|found it|found the bug|found the issue|found the problem|the real issue|"
    "the real problem|the actual issue|the actual problem|i see the issue|i see the problem|"
    "now i see|now i understand|the culprit",
    "harness": "<command-|<local-command-|<system-reminder|<task-notification|<bash-|<ide_|"
    "<user-prompt-submit-hook|<teammate-message|<subagent_notification|<skill|<user_shell|"
    "<user_action|<environment_context|caveat: the messages below|base directory for this skill|"
    "stop hook feedback|continue from where you left off|[image: |tool loaded|"
    "this session is being continued|another language model started",
    "interrupt": "[request interrupted by user|<turn_aborted",
    "rejection": "the user doesn't want to proceed|the user doesn't want to take this action|"
    "the user rejected|user rejected|error: the user rejected|exec command rejected by user|"
    "patch rejected by user|[operation cancelled] reason: user|user cancelled|user denied",
    "cancellation": "<tool_use_error>sibling tool call errored|<tool_use_error>cancelled|"
    "[request interrupted by user|tool execution aborted|aborted by user|[operation cancelled]|"
    "interrupted by user|[tool execution was interrupted",
}
