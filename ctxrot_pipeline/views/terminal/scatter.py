"""Score against cost, as a chart of characters."""

from collections.abc import Mapping

from rich.text import Text

from ctxrot_pipeline.views.numbers import dollars, score

_WIDTH, _HEIGHT, _MARGIN = 50, 7, 8


def score_against_cost(points: Mapping[str, tuple[float, float]]) -> Text:
    """Each point is a cost and a score, drawn as its label. Labels in one place are joined."""
    costs, scores = zip(*points.values(), strict=True)
    dearest, lowest, highest = max(costs) or 1, min(0, *scores), max(scores)
    lines = [""] * _HEIGHT
    for label, (cost, value) in sorted(points.items(), key=lambda each: each[1]):
        row = round((highest - value) / (highest - lowest or 1) * (_HEIGHT - 1))
        column = round(cost / dearest * _WIDTH)
        is_taken = lines[row] and len(lines[row]) >= column
        lines[row] = (f"{lines[row]}," if is_taken else lines[row].ljust(column)) + label
    ticks = {0: score(highest), _HEIGHT - 1: score(lowest)}
    chart = Text(f"{'Score':>{_MARGIN}}\n", no_wrap=True)
    for row, line in enumerate(lines):
        chart.append(f"{ticks.get(row, ''):>{_MARGIN}} │", "dim").append(f"{line}\n", "bold")
    chart.append(f"{'':{_MARGIN}} └{'─' * (_WIDTH + 1)}\n", "dim")
    return chart.append(f"{'':{_MARGIN}}  $0{f'Cost {dollars(dearest)}':>{_WIDTH - 1}}", "dim")
