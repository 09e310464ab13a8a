"""End-to-end latency: from the start of a bin until its effect has left the radio."""

import math

from implantc.ir.graph import Graph
from implantc.report.records import (
    Amount,
    Omissible,
    Positive,
    Record,
)


class Latency(Record):
    bin_ms: Amount
    filter_ms: Omissible[Amount] = None
    waiting_ms: Amount
    lookahead_ms: Amount
    compute_ms: Amount
    radio_ms: Amount
    total_ms: Positive
    after_lead_ms: float = 0.0


def update_period(graph: Graph) -> int:
    """How many bins pass between the chances that new input has to change the output.

    That is the period of the slowest tensor on the quickest path from input to output.
    """
    links = [(node.sources, name) for node in graph.nodes for name in node.outputs]
    links += [((state.next,), state.name) for state in graph.states]
    periods: dict[str, float] = dict.fromkeys(graph.tensors, math.inf) | {graph.input: 1}
    changed = True
    while changed:
        changed = False
        for sources, name in links:
            quickest = min((periods[source] for source in sources), default=math.inf)
            if (period := max(quickest, graph.tensors[name].period)) < periods[name]:
                periods[name], changed = period, True
    return int(periods[graph.output]) if periods[graph.output] < math.inf else 1


def measure_latency(
    graph: Graph | None,
    lag_bins: int,
    bin_ms: float,
    compute_ms: float,
    radio_ms: float,
    filter_ms: float | None,
) -> Latency:
    """A decoder that looks ahead does its waiting for a slow layer within that time."""
    lookahead, lead = max(lag_bins, 0), max(-lag_bins, 0)
    waiting = max((update_period(graph) if graph else 1) - 1 - lookahead, 0)
    total_ms = bin_ms + waiting * bin_ms + lookahead * bin_ms + compute_ms + radio_ms
    total_ms += filter_ms or 0
    return Latency(
        bin_ms=bin_ms,
        filter_ms=filter_ms,
        waiting_ms=waiting * bin_ms,
        lookahead_ms=lookahead * bin_ms,
        compute_ms=compute_ms,
        radio_ms=radio_ms,
        total_ms=total_ms,
        after_lead_ms=total_ms - lead * bin_ms,
    )
