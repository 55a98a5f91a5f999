"""A coding agent that carries one change through the modules of a Python service."""

import shlex
from dataclasses import dataclass
from itertools import cycle

from ..dice import Dice, fill
from ..model import Action, Turn
from .base import FallibleScenario, Pitfalls

PROJECTS = ("ledgerkit", "parcelhub", "rotaplan", "meterflow")
AREAS = ("api", "billing", "exports", "jobs", "storage", "sync")
NOUNS = ("invoice", "refund", "schedule", "account", "shipment", "quota", "receipt", "contract")
VERBS = ("load", "merge", "validate", "render", "archive", "resolve", "split", "publish")
FIELDS = ("status", "region", "owner_id", "currency", "revision", "priority", "channel")


@dataclass(frozen=True)
class Migration:
    symptom: str
    old: str
    new: str


MIGRATIONS = (
    Migration("Dates are a day off for accounts east of UTC", "datetime.now()", "clock.utc_now()"),
    Migration("Totals drift by a cent on large batches", "float(raw)", "money.parse(raw)"),
    Migration("Workers hang when the upstream stalls", "http.get(url)", "client.fetch(url)"),
    Migration("Tenants sometimes see stale settings", "CACHE.get(key)", "tenant.setting(key)"),
    Migration("Accented names break the nightly import", "raw.decode()", "text.decode_any(raw)"),
)


def _shell(command: str, result: str, failed: bool = False, wait_seconds: int = 0) -> Action:
    return Action("bash", {"command": command}, result, failed, command, wait_seconds)


def _read(path: str, text: str) -> Action:
    return Action("read_file", {"path": path}, text, command=f"cat {path}")


def _edit(path: str, old: str, new: str) -> Action:
    command = f"sed -i {shlex.quote(f's/{old}/{new}/')} {path}"
    arguments = {"path": path, "old": old, "new": new}
    return Action("edit_file", arguments, f"Updated {path}", command=command)


class Coding(FallibleScenario):
    agent = "coding-agent"
    system = (
        "You maintain a Python service. Read code before you change it, keep each edit small, "
        "and run the tests that cover it. Say plainly what you could not finish."
    )
    overhead_tokens = 9_400

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.project = dice.pick(PROJECTS)
        self.migration = dice.pick(MIGRATIONS)
        self.modules = cycle(dice.shuffled((area, noun) for area in AREAS for noun in NOUNS))
        self.task = (
            f"{self.migration.symptom} in {self.project}. We think that `{self.migration.old}` is "
            f"to blame. Move its callers to `{self.migration.new}` and keep the tests passing."
        )

    def episode(self) -> list[Turn]:
        say, old, new = self.dice.say, self.migration.old, self.migration.new
        area, noun = next(self.modules)
        path, function = f"{self.project}/{area}/{noun}.py", f"{self.dice.pick(VERBS)}_{noun}"
        field = self.dice.pick(FIELDS)
        source = (
            f'"""{noun.title()} handling for the {area} layer."""\n\n\n'
            f"def {function}({noun}, raw, key, url):\n    value = {old}\n"
            f"    return {noun}.with_value(value, {noun}.{field})\n\n\n"
            + fill(self.size(), lambda: self._function(noun))
        )
        reading = say(
            f"[Next up is|That leaves|Now for] the {noun} code in {area}. I [want to|need to|will] "
            f"see [how it uses the value|what depends on the result] before [editing|touching it].",
            f"The {area} package has its own {noun} module, [probably|very likely|perhaps] with "
            f"the same [flaw|pattern|habit]. [Opening|Reading] it [in full|from the top].",
            f"[A wrong|A stale|An unchecked] {field} on any {noun} would [explain|fit] the report, "
            f"so {area} [deserves a look|is worth reading|comes next].",
        )
        editing = say(
            f"`{function}` [passes|hands] the result on [together with|alongside] `{field}`, so "
            f"the [error|bad value] [spreads|travels] from here. One line [fixes|covers] it.",
            f"[Found it|There it is|Confirmed]: line 5 still [calls|relies on] the old helper. "
            f"Nothing else in the {noun} module [does|is affected], and the signature can stay.",
            f"[Only|Just] `{function}` needs [changing|the swap]; the [other functions|helpers "
            f"below] work on `{field}` and [never see|do not touch] the raw value.",
        )
        testing = say(
            f"[Running|Time to run] the {noun} tests for {area}, [since|because] some may [pin|"
            "assert on] the old behaviour.",
            f"[That should hold|The edit is in], but the {area} suite [will tell|has the last "
            f"word] on whether `{function}` [still behaves|keeps its contract].",
            f"Before [moving on|the next module], [a quick|one] check that {noun} handling "
            "[survived|is intact].",
        )
        tests = f"tests/{area}/test_{noun}.py"
        turns = [
            Turn(reading, _read(path, source)),
            Turn(editing, _edit(path, f"value = {old}", f"value = {new}")),
            Turn(testing, _shell(f"pytest -v {tests}", self._test_log(tests, self.size() // 2))),
        ]
        if self.dice.chance(0.6):
            searching = say(
                f"[Who else calls|What relies on|Which modules import] `{function}`? [They|Its "
                "callers] may [work around|allow for] the bug and now [do so twice|overdo it].",
                f"[I should|Let me] list the uses of `{function}` [outside|beyond] {area}, in case "
                f"one of them [caches|stores|logs] the {field}.",
            )
            matches = fill(self.size() // 2, lambda: self._match(function))
            command = f"grep -rn {function} {self.project} --exclude-dir={area}"
            turns.append(Turn(searching, _shell(command, matches)))
        return turns

    def answer(self, success: bool) -> str:
        if success:
            return (
                f"The callers that I found now use `{self.migration.new}`, and their tests pass. "
                "No public signature changed. Values stored before this fix are not corrected."
            )
        return (
            f"I moved some callers off `{self.migration.old}`, but could not show that the "
            "reported problem is gone. Please treat the change as incomplete."
        )

    def pitfalls(self) -> Pitfalls:
        noun, job = self.dice.pick(NOUNS), self.dice.between(4000, 9000)
        tests, settings = f"tests/e2e/test_{noun}_flow.py", f"{self.project}/settings.py"
        log = fill(self.result_size // 2, self._log_line)
        report = f"{log}\n{tests}::test_round_trip XFAIL (fixture out of date)\n1 xfailed in 2.41s"
        flags = ("-v", "-v -x", "-x -v", "-vx", "-v -rx", "-v --tb=long")
        missing = f"{log}\nConnectionRefusedError: test database is not accepting connections"
        return Pitfalls(
            subject=f"the end-to-end {noun} test",
            checks=[_shell(f"pytest {flag} {tests}", report) for flag in flags],
            change=_shell("make fixtures", "make: 'fixtures' is up to date."),
            broken=_shell("make integration-test", missing, failed=True),
            reference=_read(settings, fill(self.result_size * 2, lambda: self._function(noun))),
            poll=_shell(f"sleep 45; ci status {job}", f"build {job}: queued", wait_seconds=45),
        )

    def dump(self, characters: int) -> Turn:
        area, day = self.dice.pick(AREAS), self.dice.between(1, 28)
        text = self.dice.say(
            f"The {area} log [may|should|might] show where it [starts|first goes wrong]. "
            "[Printing|Reading] [all of it|the whole file]."
        )
        return Turn(text, _shell(f"cat logs/{area}.{day}.log", fill(characters, self._log_line)))

    def page(self, number: int) -> Action:
        command = f"git log --oneline -n 20 --skip {20 * (number - 1)}"
        return _shell(command, "\n".join(self._commit() for _ in range(20)))

    def _function(self, noun: str) -> str:
        verb, field = self.dice.pick(VERBS), self.dice.pick(FIELDS)
        body = self.dice.pick(
            (
                f"    if {noun}.{field} is None:\n"
                f'        raise ValueError("each {noun} needs its {field}")\n'
                f"    return store.{verb}({noun}, {field}={noun}.{field})",
                f"    rows = store.select({noun}.{field}, limit={self.dice.between(1, 9)}00)\n"
                f"    return sorted(rows, key=lambda row: row.{field})",
                f"    for entry in {noun}.entries:\n        if entry.{field} != {noun}.{field}:\n"
                f'            logger.warning("skipping %s", entry.id)\n            continue\n'
                f"        yield store.{verb}(entry)",
                f"    with store.transaction():\n        previous = store.lock({noun}.id)\n"
                f'        audit.record("{verb}", before=previous.{field})\n'
                f"        return store.save({noun})",
            )
        )
        return f"def {verb}_{noun}_by_{field}({noun}, store):\n{body}\n\n"

    def _test_log(self, path: str, characters: int) -> str:
        def case() -> str:
            verb, field = self.dice.pick(VERBS), self.dice.pick(FIELDS)
            return self.dice.say(f"{path}::test_{verb}_[keeps|checks|without]_{field} PASSED")

        cases = sorted(set(fill(characters, case).splitlines()))
        return "\n".join([*cases, f"{len(cases)} passed in {self.dice.between(30, 900) / 100}s"])

    def _match(self, function: str) -> str:
        pick = self.dice.pick
        place = f"{self.project}/views/{pick(NOUNS)}.py:{self.dice.between(8, 240)}"
        return f"{place}:    {pick(FIELDS)} = {function}(record, raw, key, url)"

    def _log_line(self) -> str:
        pick = self.dice.pick
        return self.dice.say(
            f"[DEBUG|DEBUG|INFO] {self.project}.worker {pick(VERBS)} {pick(NOUNS)} "
            f"id={self.dice.between(100, 999)} [finished|finished|skipped, nothing to do]"
        )

    def _commit(self) -> str:
        noun, field = self.dice.pick(NOUNS), self.dice.pick(FIELDS)
        return self.dice.say(f"{self.dice.hex(7)} [Index|Rename|Validate|Export] {noun} {field}")
