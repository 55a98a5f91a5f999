"""A support agent that sorts out orders in conversation with a customer."""

import json
from itertools import cycle

from ..dice import Dice, fill
from ..model import Action, Turn
from .base import FallibleScenario, Pitfalls

ITEMS = ("desk lamp", "kettle", "rain jacket", "bookshelf", "yoga mat", "tent", "monitor arm")
FAULTS = ("arrived damaged", "never arrived", "came in the wrong colour", "has a part missing")
REMEDIES = {"refund": "issue_refund", "replacement": "send_replacement", "voucher": "add_voucher"}


class Support(FallibleScenario):
    agent = "support-agent"
    system = (
        "You help the customers of an online shop. Look an order up before you discuss it, and "
        "get a clear yes before you refund or replace anything. Hand over what you cannot solve."
    )
    overhead_tokens = 2_800

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.customer = f"C-{dice.between(1000, 1999)}"
        self.orders = cycle(dice.shuffled(range(52000, 52400)))
        self.settled: list[str] = []
        self.task = dice.say(
            f"[Hello|Hi|Good morning], this is customer {self.customer}. I [reported|flagged] "
            "problems with my recent orders [last week|on your form] and have heard nothing since."
        )

    def episode(self) -> list[Turn]:
        say = self.dice.say
        order, item = f"O-{next(self.orders)}", self.dice.pick(ITEMS)
        fault, remedy = self.dice.pick(FAULTS), self.dice.pick(list(REMEDIES))
        price = self.dice.between(12, 180)
        self.settled.append(f"a {remedy} for the {item}")
        record = {"order": order, "item": item, "paid_eur": price, "complaint": fault}
        events = fill(self.size(), self._event).splitlines()
        lookup = {"customer": self.customer, "open_case": len(self.settled)}
        offer = say(
            f"[I am sorry|My apologies] that the {item} {fault}. For order {order} I can [arrange|"
            f"set up] a {remedy} [today|right away]. [Shall I go ahead|Would that suit you]?",
            f"Your report says that the {item} {fault}, and you paid {price} euros. Is a "
            f"{remedy} [all right|acceptable], or is there something you would [prefer|like more]?",
            f"[Thanks for waiting|I have it now]. {order} [qualifies|is eligible] for a {remedy}, "
            f"and you need not [send photos of|tell us more about] the {item}. May I confirm it?",
        )
        consent = say(f"[Yes please|That works|Fine], a {remedy} [will do|is what I hoped for].")
        receipt = json.dumps({"order": order, "status": "confirmed", "ref": self.dice.hex(8)})
        return [
            Turn("", Action("get_case", lookup, json.dumps({**record, "history": events}))),
            Turn(offer, user_reply=consent),
            Turn("", Action(REMEDIES[remedy], {"order": order, "value_eur": price}, receipt)),
        ]

    def answer(self, success: bool) -> str:
        if success:
            return f"That is everything. You will get an e-mail about {self.settled[-1]} shortly."
        return "I am sorry, I could not settle all of this. A colleague will take over your case."

    def pitfalls(self) -> Pitfalls:
        order = f"O-{next(self.orders)}"
        found = json.dumps({"matches": 0, "nearby": fill(self.size(), self._event).splitlines()})
        queries = (f"parcel {order}", f"{order} parcel", f"parcel for {order}", f"{order} parcels")
        declined = "Error: the original card has expired"
        policy = fill(self.result_size * 2, self._rule)
        return Pitfalls(
            subject=f"the parcel for order {order}",
            checks=[Action("search_carrier", {"query": query}, found) for query in queries],
            change=Action("request_trace", {"order": order}, "A trace is already open."),
            broken=Action("issue_refund", {"order": order, "to": "card"}, declined, failed=True),
            reference=Action("read_file", {"path": "policies/returns.md"}, policy),
            poll=Action("trace_status", {"order": order}, "No reply yet.", wait_seconds=20),
        )

    def dump(self, characters: int) -> Turn:
        depot = self.dice.between(1, 99)
        text = self.dice.say(f"[Let me|I will] go through [all|the full] records of depot {depot}.")
        return Turn(text, Action("export_scans", {"depot": depot}, fill(characters, self._event)))

    def page(self, number: int) -> Action:
        events = fill(self.size(), self._event)
        return Action("list_events", {"customer": self.customer, "page": number}, events)

    def _event(self) -> str:
        return self.dice.say(
            f"[Scanned|Sorted|Held overnight|Loaded] at depot {self.dice.between(1, 40)}",
            "[Delivery notice|Delay warning|Receipt] sent by [e-mail|text message]",
        )

    def _rule(self) -> str:
        item, fault = self.dice.pick(ITEMS), self.dice.pick(FAULTS)
        remedy, days = self.dice.pick(list(REMEDIES)), self.dice.pick((14, 30, 60))
        return f"- If a {item} {fault}, offer a {remedy} within {days} days of the order."
