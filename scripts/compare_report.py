"""Makes a Markdown table and an SVG plot of the results that compare.py saved."""

from dataclasses import dataclass
from html import escape
from math import ceil
from statistics import median
from typing import Any

SLUICE, PEER = "Sluice", "peer"


@dataclass
class Measure:
    label: str
    unit: str
    better: int = 1  # 1 for more, -1 for less, 0 where a ratio would say nothing new.
    plotted: bool = False


MEASURES = {
    "prefill": Measure("Prefill", "tokens/s", plotted=True),
    "decode": Measure("One stream", "tokens/s", plotted=True),
    "bandwidth_share": Measure("One stream", "% of read bandwidth", better=0),
    "bandwidth": Measure("Read bandwidth", "GB/s", better=0),
    "streams": Measure("16 streams", "tokens/s", plotted=True),
    "long_prefill": Measure("Prefill at 4,096", "tokens/s", plotted=True),
    "long_decode": Measure("One stream at 4,096", "tokens/s", plotted=True),
    "ready": Measure("Time to ready", "s", better=-1),
    "memory": Measure("Memory at the first answer", "MiB", better=-1),
    "prefill_memory": Measure("Memory after prefills", "MiB", better=-1),
    "calm_p99": Measure("p99 gap of calm streams", "ms", better=-1),
    "stalled_p99": Measure("p99 gap beside a long prompt", "ms", better=-1),
    "stall": Measure("p99 gap beside a long prompt", "times calm", better=0),
    "stalled_prefill": Measure("Prefill of that prompt", "tokens/s"),
}

Rounds = dict[str, list[float]]  # By side.


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def leads(rounds: Rounds, rival: str, measure: Measure) -> list[float]:
    """Sluice's lead in each round that both sides finished: above 1 where it is better."""
    pairs = zip(rounds.get(SLUICE, []), rounds.get(rival, []), strict=False)
    return [(ours / theirs) ** measure.better for ours, theirs in pairs]


def cell(rounds: Rounds, rival: str, measure: Measure) -> str:
    if rival != PEER and rival not in rounds:
        return ""
    text = " / ".join(number(median(rounds[side])) for side in (SLUICE, rival) if side in rounds)
    ratios = leads(rounds, rival, measure)
    return f"{text} (**{median(ratios):.2f}**)" if ratios and measure.better else text


def table(results: Any) -> str:
    figures = results["figures"]
    rows = [["Sluice / peer (**lead**)", *figures], ["---"] * (len(figures) + 1)]
    for key, measure in MEASURES.items():
        columns = [of_model.get(key, {}) for of_model in figures.values()]
        variants = {side for rounds in columns for side in rounds} - {SLUICE, PEER}
        for rival in [PEER, *sorted(variants)] if any(columns) else []:
            label = f"{measure.label}, {measure.unit}" + ("" if rival == PEER else f"; {rival}")
            rows.append([label, *(cell(rounds, rival, measure) for rounds in columns)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results: Any) -> str:
    """A bar for each median lead in speed, with a line from the lowest round to the highest."""
    bars = [
        (model, measure.label, ratios)
        for model, of_model in results["figures"].items()
        for key, measure in MEASURES.items()
        if measure.plotted and (ratios := leads(of_model.get(key, {}), PEER, measure))
    ]
    width, left, right, top, pitch, group_gap = 760, 330, 700, 56, 18, 10
    halves = max(3, ceil(2 * max((max(ratios) for *_, ratios in bars), default=0)))
    bottom = top + pitch * len(bars) + group_gap * len({model for model, *_ in bars})

    def x(ratio: float) -> float:
        return round(left + (right - left) * 2 * ratio / halves, 1)

    def text(at: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{escape(content)}</text>'

    parts = [
        f'<rect width="{width}" height="{bottom + 12}" fill="white"/>',
        text(12, 22, "Sluice's speed over the peer's: median and range of the rounds"),
    ]
    for half in range(0, halves + 1, 1 if halves <= 10 else 2):
        colour = "#222" if half == 2 else "#ddd"
        parts.append(f'<path d="M{x(half / 2)} {top - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(half / 2), top - 12, f"{half / 2:g}×", 'text-anchor="middle"'))
    y, previous = top - group_gap, None
    for model, label, ratios in bars:
        if model != previous:
            y, previous = y + group_gap, model
            parts.append(text(12, y + 11, model, 'font-weight="bold"'))
        lead = median(ratios)
        fill = "#4c8fd0" if lead >= 1 else "#e0904a"
        parts += [
            text(left - 8, y + 11, label, 'text-anchor="end"'),
            f'<path d="M{left} {y}H{x(lead)}v14H{left}z" fill="{fill}" opacity="0.8"/>',
            f'<path d="M{x(min(ratios))} {y + 7}H{x(max(ratios))}" stroke="#222"/>',
            text(right + 16, y + 11, f"{lead:.2f}"),
        ]
        y += pitch
    size = f'width="{width}" height="{bottom + 12}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
