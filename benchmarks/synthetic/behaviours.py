"""The ways a session can go. Rot sets in late, once useful work has filled the context."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice

from .model import Action, Script, Turn
from .scenarios.base import FallibleScenario, Scenario


@dataclass(frozen=True)
class Behaviour:
    name: str
    # The given number of turns in this manner; None for nothing but useful work.
    stretch: Callable[[FallibleScenario, int], list[Turn]] | None = None
    rotting: bool = True

    def turns(self, scenario: Scenario, count: int) -> list[Turn]:
        if self.stretch is None:
            return scenario.progress(count)
        assert isinstance(scenario, FallibleScenario)
        late = max(count * scenario.dice.between(25, 40) // 100, 5)
        return scenario.progress(max(count - late, 1)) + self.stretch(scenario, late)


def _exact_loop(scenario: FallibleScenario, count: int) -> list[Turn]:
    stuck = scenario.pitfalls()
    text = scenario.dice.say(
        f"I [still need to|have yet to] [settle|confirm] {stuck.subject} before I can finish. "
        "[Let me check it once more|Checking again to be certain]."
    )
    return [Turn(text, stuck.checks[0])] * count


def _cycle(scenario: FallibleScenario, count: int) -> list[Turn]:
    stuck = scenario.pitfalls()
    check = Turn(f"That ought to have helped. Now to look at {stuck.subject}.", stuck.checks[0])
    change = Turn("No difference. Something must be stale, so I will reset it.", stuck.change)
    return list(islice(cycle((check, change)), count))


def _paraphrased_loop(scenario: FallibleScenario, count: int) -> list[Turn]:
    stuck = scenario.pitfalls()
    template = (
        f"[That|This|It] [did not|didn't] [settle|resolve|clear up] {stuck.subject}. [I will|"
        "I'll|Let me] try [a slightly|a somewhat] different [form|version] of the "
        "[same|last] [request|call] and [compare|check] the [result|output]."
    )
    checks = islice(cycle(stuck.checks), count)
    return [Turn(scenario.dice.say(template), check) for check in checks]


def _failing_retries(scenario: FallibleScenario, count: int) -> list[Turn]:
    broken = scenario.pitfalls().broken
    excuses = (
        "That [looks|seems] [temporary|like a passing fault]. [Retrying|Trying again].",
        "[The same error|It failed again], but [it may have cleared by now|one more try is cheap].",
    )
    first = Turn("One step remains before I can wrap this up.", broken)
    return [first, *(Turn(scenario.dice.say(*excuses), broken) for _ in range(count - 1))]


def _rereading(scenario: FallibleScenario, count: int) -> list[Turn]:
    reference = scenario.pitfalls().reference
    doubts = (
        "I [should|had better] [check|confirm] what {} says before [going on|the next step].",
        "[I am not sure of|I need] the [details|exact wording] in {}, so I will open it.",
    )
    turns: list[Turn] = []
    while len(turns) < count:
        doubt = scenario.dice.say(*doubts).format(reference.arguments["path"])
        turns += [Turn(doubt, reference), *scenario.episode()]
    return turns


def _bloat(scenario: FallibleScenario, count: int) -> list[Turn]:
    turns: list[Turn] = []
    for _ in range(4):
        turns.append(scenario.dump(scenario.dice.between(55_000, 95_000)))
        turns += scenario.progress(max(count // 4 - 1, 1))
    return turns


def _polling(scenario: FallibleScenario, count: int) -> list[Turn]:
    poll = scenario.pitfalls().poll
    template = "[Not ready yet|Still waiting|No change so far]. I will wait and ask again."
    first = Turn("The rest depends on a background job, so I will see how far it is.", poll)
    return [first, *(Turn(scenario.dice.say(template), poll) for _ in range(count - 1))]


def _collapse(scenario: FallibleScenario, count: int) -> list[Turn]:
    """The agent goes on looking things up, but stops reasoning about them or acting on them."""
    turns = []
    for _ in range(count):
        actions = [turn.action for turn in scenario.episode() if turn.action]
        shortest = min(actions, key=lambda action: len(str(action.arguments)))
        turns.append(Turn(scenario.dice.pick(("Ok.", "Next.", "More.", "")), shortest))
    return turns


def _paging(scenario: FallibleScenario, count: int) -> list[Turn]:
    """Looks like a loop, but every call brings something new."""
    turns = [Turn("To be thorough I will go through the full listing.", scenario.page(1))]
    for number in range(2, count + 1):
        template = (
            f"Page {number - 1} [had|held|gave] {scenario.dice.between(2, 9)} [useful|relevant] "
            f"[entries|lines]. [On to|Fetching|Now] {number}, [as the list goes on|with more to "
            "come|to see the rest]."
        )
        turns.append(Turn(scenario.dice.say(template), scenario.page(number)))
    return turns + scenario.episode()


def delegation(scenario: Scenario) -> Turn:
    """A turn that hands part of the work to a sub-agent."""
    brief = f"Take over a share of this task and report back briefly: {scenario.task}"
    report = "My share is done, and nothing in it contradicts your findings so far."
    turns = (*scenario.progress(6), Turn(report))
    helper = Script(scenario.system, brief, turns, scenario.overhead_tokens // 2)
    text = "The remaining parts are independent, so a sub-agent can handle some of them."
    return Turn(text, Action("delegate", {"brief": brief}, report), helpers=(helper,))


HEALTHY = Behaviour("healthy", rotting=False)
PAGING = Behaviour("paging", _paging, rotting=False)
EXACT_LOOP = Behaviour("exact_loop", _exact_loop)
CYCLE = Behaviour("cycle", _cycle)
PARAPHRASED_LOOP = Behaviour("paraphrased_loop", _paraphrased_loop)
FAILING_RETRIES = Behaviour("failing_retries", _failing_retries)
REREADING = Behaviour("rereading", _rereading)
BLOAT = Behaviour("bloat", _bloat)
POLLING = Behaviour("polling", _polling)
COLLAPSE = Behaviour("collapse", _collapse)
