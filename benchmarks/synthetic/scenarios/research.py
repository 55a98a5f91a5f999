"""A research agent that gathers evidence from an imaginary library of reports."""

from itertools import cycle

from ..dice import Dice, fill
from ..model import Action, Turn
from .base import FallibleScenario, Pitfalls

TOPICS = (
    "heat pump retrofits",
    "electric bus depots",
    "rooftop rainwater storage",
    "smart street lighting",
    "community battery schemes",
    "cargo bike delivery hubs",
)
ASPECTS = (
    "installation cost",
    "maintenance effort",
    "winter performance",
    "payback time",
    "staff training",
    "permit delays",
    "supplier lead time",
    "resident satisfaction",
)
SETTINGS = ("coastal towns", "dense city centres", "rural districts", "new suburbs", "port areas")
SOURCES = ("audit", "field trial", "survey", "procurement review", "case study")


class Research(FallibleScenario):
    agent = "research-agent"
    system = (
        "You prepare evidence briefs for a city planning team. Search the library, read what "
        "you cite, and keep measured results apart from forecasts. Point out where sources differ."
    )
    overhead_tokens = 4_600

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.topic = dice.pick(TOPICS)
        self.angles = cycle(dice.shuffled((what, where) for what in ASPECTS for where in SETTINGS))
        self.documents = cycle(dice.shuffled(range(1100, 1400)))
        self.cited: list[str] = []
        self.task = dice.say(
            f"[Write a brief on|Sum up the evidence on|Tell us what is known about] {self.topic}. "
            "The committee [meets next week|is deciding on a pilot] and wants figures with sources."
        )

    def episode(self) -> list[Turn]:
        say = self.dice.say
        aspect, setting = next(self.angles)
        document, source = f"R-{next(self.documents)}", self.dice.pick(SOURCES)
        self.cited.append(document)
        change, sites = self.dice.between(4, 38), self.dice.between(6, 90)
        finding = say(f"{aspect} was {change}% [above|below] plan across {sites} sites")
        searching = say(
            f"[I have nothing yet|The brief is still thin|There is a gap] on {aspect}, "
            f"[above all|at least|especially] for {setting}.",
            f"[How do|How well do] {setting} [fare|compare] on {aspect}? [The committee will "
            "ask|That could change the advice|It matters for the budget].",
            f"[Turning to|On to|Next comes] {aspect}. Results from {setting} [may not match|could "
            "differ from] the [averages|vendor figures].",
        )
        reading = say(
            f"{document} is [the closest match|the best hit|the most recent], and this {source} "
            "[should|ought to] [give|report] [its sample size|measured values|its method].",
            f"[Most hits|Several results] [only mention the subject|look second-hand]. The {source}"
            f" {document} [seems|appears] to have [its own data|original numbers].",
        )
        hits = f"{document}  {source}: {aspect} in {setting}\n" + fill(self.size() // 3, self._hit)
        text = f"# {self.topic.capitalize()} in {setting}: {source}\n\nIn short, {finding}.\n\n"
        turns = [
            Turn(searching, Action("search", {"query": f"{self.topic} {aspect} {setting}"}, hits)),
            Turn(reading, self._read(document, text + fill(self.size(), self._paragraph))),
        ]
        if self.dice.chance(0.6):
            noting = say(
                f"[Worth keeping|This one is usable|A solid figure], [though|even if] {sites} "
                "sites [is a modest sample|cannot speak for everywhere].",
                f"[Saving|Recording|Noting] the {change}% [result|gap] [with its source|for the "
                f"section on {aspect}].",
            )
            note = {"source": document, "note": f"In {setting}, {finding}."}
            turns.append(Turn(noting, Action("save_note", note, f"Saved under {document}.")))
        return turns

    def answer(self, success: bool) -> str:
        sources = ", ".join(self.cited[:4])
        if success:
            return (
                f"Results for {self.topic} depend more on the setting than on the product. The "
                f"firmest figures are in {sources}. I suggest a small pilot before any rollout."
            )
        return f"I found material on {self.topic} ({sources}) but no figure that I could confirm."

    def pitfalls(self) -> Pitfalls:
        hits = "No exact match. Related:\n" + fill(self.result_size // 2, self._hit)
        wordings = (
            "national lifetime cost total",
            "total national lifetime cost",
            "national lifetime costs total",
            "lifetime cost national total",
            "national total lifetime cost figure",
        )
        request = {"request": f"L-{self.dice.between(200, 900)}"}
        refusal = "Error 503: the archive did not answer in time"
        return Pitfalls(
            subject="the national lifetime cost figure",
            checks=[Action("search", {"query": f"{self.topic} {end}"}, hits) for end in wordings],
            change=Action("set_filters", {"years": "all"}, "Filters are unchanged."),
            broken=Action("fetch", {"url": "https://archive.example/costs"}, refusal, failed=True),
            reference=self._read("R-1001", fill(self.result_size * 2, self._paragraph)),
            poll=Action("loan_status", request, "Waiting for the lender.", wait_seconds=30),
        )

    def dump(self, characters: int) -> Turn:
        text = self.dice.say(
            f"The [annual|collected|regional] volume [covers|includes] {self.dice.pick(ASPECTS)} "
            "somewhere. [Loading|Fetching] it [whole|with every appendix] [to be safe|saves time]."
        )
        document = f"R-{next(self.documents)}"
        return Turn(text, self._read(document, fill(characters, self._paragraph)))

    def page(self, number: int) -> Action:
        listing = f"Page {number}\n" + fill(self.size() // 2, self._hit)
        return Action("next_page", {"listing": self.topic}, listing)

    def _read(self, document: str, text: str) -> Action:
        return Action("read_file", {"path": f"library/{document}.md"}, text)

    def _hit(self) -> str:
        pick = self.dice.pick
        title = f"{pick(SOURCES)}: {pick(ASPECTS)} in {pick(SETTINGS)}"
        return f"R-{self.dice.between(2000, 2999)}  {title} ({self.dice.between(2019, 2026)})"

    def _paragraph(self) -> str:
        return " ".join(self._sentence() for _ in range(self.dice.between(2, 4))) + "\n"

    def _sentence(self) -> str:
        aspect, setting = self.dice.pick(ASPECTS), self.dice.pick(SETTINGS)
        number = self.dice.between(3, 40)
        return self.dice.say(
            f"Operators in {setting} reported that {aspect} [improved|worsened] by {number}% "
            "between the first and the second year of operation.",
            f"Records of {aspect} were missing for {number} sites, which were left out of the "
            "comparison rather than estimated.",
            f"The link between {aspect} and the age of the buildings was [weak|clear], and it "
            "did not change once the size of the scheme was taken into account.",
            f"Schemes in {setting} that bought through a shared contract did better than those "
            "that tendered alone, although the sample is too small to be sure.",
            f"Interviews suggest that {aspect} was [underestimated|well understood] at the "
            "planning stage, mainly because earlier pilots had been run by specialists.",
            f"These figures should not be carried over to {setting} without allowing for "
            "differences in climate, wages and the condition of existing equipment.",
        )
