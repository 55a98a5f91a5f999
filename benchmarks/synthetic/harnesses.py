"""How agent frameworks spell turns as text. Token counts and writers both start from this text."""

import json

from .model import Action, Script, Turn


class Harness:
    """Native tool calling."""

    def system(self, script: Script) -> str:
        return script.system

    def task(self, script: Script) -> str:
        return script.task

    def overhead_tokens(self, script: Script) -> int:
        return script.overhead_tokens

    def reply(self, turn: Turn) -> str:
        if turn.action is None:
            return turn.text
        return f"{turn.text}\n{turn.action.tool} {json.dumps(turn.action.arguments)}"

    def history(self, turn: Turn, index: int) -> str:
        """What a finished turn adds to every later prompt."""
        return self.reply(turn) + (turn.action.result if turn.action else turn.user_reply)

    def ending(self, answer: str) -> list[Turn]:
        return [Turn(answer)]


class TextHarness(Harness):
    """A framework that describes its tools in the prompt, so that the trace hides nothing."""

    def overhead_tokens(self, script: Script) -> int:
        return 0


class Shell(TextHarness):
    """mini-swe-agent: one fenced command per reply."""

    def system(self, script: Script) -> str:
        return f"{script.system}\nYou have only a shell. End each reply with one bash block."

    def reply(self, turn: Turn) -> str:
        assert turn.action is not None
        return f"THOUGHT: {turn.text}\n\n```bash\n{turn.action.command}\n```"

    def observation(self, action: Action) -> str:
        code = int(action.failed)
        return f"<returncode>{code}</returncode>\n<output>\n{action.result}\n</output>"

    def history(self, turn: Turn, index: int) -> str:
        assert turn.action is not None
        return self.reply(turn) + self.observation(turn.action)

    def ending(self, answer: str) -> list[Turn]:
        return [Turn(answer, Action("submit", {}, "Submitted.", command="git add -u && submit"))]


def _fields(**values: str) -> str:
    return "".join(f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in values.items())


_COMPLETED = "[[ ## completed ## ]]"


class React(TextHarness):
    """DSPy's ReAct: two messages, of which the second holds the whole history."""

    def system(self, script: Script) -> str:
        return (
            f"{script.system}\n\nWhile you work, reply in this layout:\n\n"
            + _fields(next_thought="why", next_tool_name="which tool", next_tool_args="JSON")
            + "Call `finish` once you know enough, then reply in this one:\n\n"
            + _fields(reasoning="how the evidence adds up", answer="the result")
            + _COMPLETED
        )

    def task(self, script: Script) -> str:
        return _fields(question=script.task) + "[[ ## trajectory ## ]]\n"

    def reply(self, turn: Turn) -> str:
        if turn.action is None:
            reasoning = "The answer rests on the observations above and on nothing else."
            return _fields(reasoning=reasoning, answer=turn.text) + _COMPLETED
        fields = _fields(
            next_thought=turn.text,
            next_tool_name=turn.action.tool,
            next_tool_args=json.dumps(turn.action.arguments),
        )
        return fields + _COMPLETED

    def history(self, turn: Turn, index: int) -> str:
        if turn.action is None:
            return ""
        values = {
            "thought": turn.text,
            "tool_name": turn.action.tool,
            "tool_args": json.dumps(turn.action.arguments),
            "observation": turn.action.result,
        }
        return _fields(**{f"{name}_{index}": value for name, value in values.items()})

    def ending(self, answer: str) -> list[Turn]:
        finish = Action("finish", {}, "Completed.")
        return [Turn("More calls would not change the answer, so I stop.", finish), Turn(answer)]


class Repl(TextHarness):
    """DSPy's RLM: the model writes Python, which may query the model again."""

    def system(self, script: Script) -> str:
        layout = _fields(reasoning="why", code="one fenced Python block")
        return f"{script.system}\n\nReply in this layout:\n\n{layout}{_COMPLETED}"

    def task(self, script: Script) -> str:
        return _fields(question=script.task) + "[[ ## repl_history ## ]]\n"

    def reply(self, turn: Turn) -> str:
        assert turn.action is not None
        code = f"```python\n{turn.action.command}\n```"
        return _fields(reasoning=turn.text, code=code) + _COMPLETED

    def history(self, turn: Turn, index: int) -> str:
        assert turn.action is not None
        return f"# {index + 1}. {turn.text}\n>>> {turn.action.command}\n{turn.action.result}\n\n"

    def ending(self, answer: str) -> list[Turn]:
        submit = Action("python", {}, "", command=f"SUBMIT(answer={answer!r})")
        return [Turn("The samples give enough to report on.", submit)]


NATIVE = Harness()
SHELL = Shell()
REACT = React()
REPL = Repl()
