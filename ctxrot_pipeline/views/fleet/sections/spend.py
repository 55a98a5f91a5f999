"""Where every token and dollar went: one picture, and the tables behind it."""

from collections.abc import Iterator

from ctxrot_pipeline.views.fleet.bill import OTHERS, Bill, BillItem
from ctxrot_pipeline.views.fleet.model import Bar, Column, Run, Section, Table, list_anchor
from ctxrot_pipeline.views.numbers import percent, whole

_LISTED = 14
# At each depth of the picture: how many lines a piece may have, and their least share of the bill.
_DRAWN = ((8, 0.0), (3, 0.02), (2, 0.004))
_FIGURES = [
    Column("Cost"),
    Column("Share", meaning="of the cost or, without prices, of the tokens"),
    Column("Tokens", meaning="its size, times the calls that read it"),
]


def picture(bill: Bill) -> list[Bar]:
    return list(_bars(bill, bill.whole, 0))


def _bars(bill: Bill, parent: BillItem, start: float) -> Iterator[Bar]:
    depth = len(parent.path)
    most, least = _DRAWN[depth]
    drawn = [each for each in parent.children if each.sessions and bill.share(each) > least][:most]
    for piece in drawn:
        share = bill.share(piece)
        amount = bill.amount(piece.units)
        yield Bar(depth, piece.path[0], piece.labels[-1], amount, start, share, _anchor(piece))
        if piece.children:
            yield from _bars(bill, piece, start)
        start += share
    if depth and drawn and (rest := parent.units - sum(piece.units for piece in drawn)) > 0:
        share = rest / bill.whole.units
        yield Bar(depth, parent.path[0], OTHERS, bill.amount(rest), start, share, None)


def by_part(run: Run) -> Section | None:
    pieces = [piece for part in run.bill.whole.children for piece in part.children or [part]]
    if not pieces:
        return None
    introduction = (
        "Every call reads all that came before it, so a token counts for each call, at the price "
        "that this call paid. The standing context is what is there before the work starts."
    )
    total = ["Total", "", *_figures(run.bill, run.bill.whole)]
    table = _table(run.bill, pieces, 0, [Column("Part", "word"), Column("Of", "name")], total)
    return Section("By part", introduction, table, folded=True)


def by_file_and_command(run: Run) -> Section | None:
    pieces = [each for each in run.bill.whole.below() if len(each.path) == 3 and each.sessions]
    if not pieces:
        return None
    dearest = sorted(pieces, key=lambda piece: -piece.exact)[:_LISTED]
    table = _table(run.bill, dearest, 1, [Column("Tool", "name"), Column("Name", "name")], None)
    introduction = "Only the dearest tool results, over all sessions."
    return Section("By file and command", introduction, table, folded=True)


def _table(
    bill: Bill,
    pieces: list[BillItem],
    depth: int,
    names: list[Column],
    total: list[str | None] | None,
) -> Table:
    return Table(
        [*names, *_FIGURES],
        [[*[*each.labels, "-"][depth : depth + 2], *_figures(bill, each)] for each in pieces],
        bars=[max(bill.share(each), 0) for each in pieces],
        links=list(map(_anchor, pieces)),
        total=total,
    )


def _figures(bill: Bill, piece: BillItem) -> list[str | None]:
    cost = bill.amount(piece.units, piece.exact > 0) if bill.places else None
    return [cost, percent(bill.share(piece)), whole(piece.tokens)]


def _anchor(piece: BillItem) -> str | None:
    return list_anchor(piece=piece.id) if piece.sessions else None
