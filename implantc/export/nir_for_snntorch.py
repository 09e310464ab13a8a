"""Rewrites a NIR graph in the few nodes that snntorch's importer reads rightly.

Those are Affine, Linear, and LIF and CubaLIF with one threshold for all their neurons. It runs
nodes in the order of their names, and gives a node with several inputs the last step's value of
any that comes later in a loop. So an integrator or a delay becomes a loop of matrices.
"""

import graphlib
from itertools import pairwise
from typing import Any

import numpy as np

from implantc.ir.graph import Floats
from implantc.ir.names import Names

Edge = tuple[str, str]

DT_MS = 0.1  # the step that snntorch assumes, whatever a file says
NO_LEAK = 1e12  # a time constant in steps. snntorch gives an IF node a leak.


class Rewriter:
    """`late` are the edges that carry the last step's value."""

    def __init__(self, nir: Any, nodes: dict[str, Any], edges: list[Edge], late: set[Edge]) -> None:
        self.nir, self.dt, self.names = nir, DT_MS / 1000, Names(nodes)
        self.nodes: dict[str, Any] = {}
        self.edges: dict[Edge, bool] = {}  # and whether each is late
        self.channels = int(nodes["input"].input_type["input"][0])
        fed = [end for _, end in edges]
        ports = {name: self._rewrite(name, node, fed.count(name)) for name, node in nodes.items()}
        for start, end in edges:
            self.edges[ports[start][1], ports[end][0]] = (start, end) in late
        for start, end in list(self.edges):
            # snntorch rewires neurons and a matrix that feed each other, and does it wrongly.
            if (end, start) in self.edges and hasattr(self.nodes[start], "v_threshold"):
                del self.edges[start, end]
                size = len(self.nodes[start].v_threshold)
                self._chain(start, self._matrix(f"{start}_spikes", np.eye(size)), end)

    def graph(self) -> tuple[dict[str, Any], list[Edge]]:
        """The nodes, numbered in the order in which they run, and the edges."""
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for (start, end), is_late in self.edges.items():
            sorter.add(end, *[start] * (not is_late))
        inner = [name for name in sorter.static_order() if name not in ("input", "output")]
        digits = len(str(len(inner)))
        names = {name: f"n{index:0{digits}}_{name}" for index, name in enumerate(inner)}
        names = {"input": "input", **names, "output": "output"}
        nodes = {new: self.nodes[old] for old, new in names.items()}
        return nodes, [(names[start], names[end]) for start, end in self.edges]

    def _matrix(self, name: str, weight: Floats, bias: Floats | None = None) -> str:
        name = self.names.claim(name)
        self.nodes[name] = (
            self.nir.Linear(weight) if bias is None else self.nir.Affine(weight, bias)
        )
        return name

    def _chain(self, *names: str, closes: bool = False) -> None:
        """Join nodes in a row, and perhaps the last to the first, a step late."""
        self.edges |= dict.fromkeys(pairwise(names), False)
        if closes:
            self.edges[names[-1], names[0]] = True

    def _rewrite(self, name: str, node: Any, inputs: int) -> tuple[str, str]:
        """Add what stands for a node, and return where its edges end and start."""
        kind, size = type(node).__name__, int(node.output_type["output"][0])
        ones, entry = np.ones(size), name
        if kind in ("LI", "I"):
            integrator = self._integrator(name, 1 - self.dt / node.tau if kind == "LI" else ones)
            return integrator, integrator
        if kind == "CubaLI":
            synapse = self._integrator(f"{name}_synapse", 1 - self.dt / node.tau_syn)
            self._chain(synapse, membrane := self._integrator(name, 1 - self.dt / node.tau_mem))
            return synapse, membrane
        if kind == "Delay":
            return self._delay(name, size, round(node.delay[0] / self.dt))
        if kind == "Scale":
            node = self.nir.Linear(np.diag(node.scale))
        elif kind == "Output" and inputs > 1:  # which it would not add up
            entry = self._matrix("total", np.eye(size))
        elif kind == "Threshold":  # neurons that forget everything in a step
            level = node.threshold
            if np.ptp(level) or level[0] <= 0:
                entry, level = self._matrix(f"{name}_margin", np.eye(size), 1 - level), ones
            node = self.nir.LIF(ones * self.dt, ones, 0 * ones, level)
        elif kind == "IF":
            node = self.nir.LIF(
                ones * NO_LEAK * self.dt, ones * NO_LEAK, 0 * ones, node.v_threshold
            )
        levels = getattr(node, "v_threshold", ones)
        if np.ptp(levels) and levels.min() > 0:
            entry, node.v_threshold = self._matrix(f"{name}_scaled", np.diag(1 / levels)), ones
        self.nodes[name] = node
        if entry != name:
            self._chain(entry, name)
        return entry, name

    def _integrator(self, name: str, decay: Floats) -> str:
        total = self._matrix(f"{name}_sum", np.eye(len(decay)))
        self._chain(total, self._matrix(f"{name}_decay", np.diag(decay)), closes=True)
        return total

    def _delay(self, name: str, size: int, steps: int) -> tuple[str, str]:
        """Only an edge in a loop can be late, so matrices of zeros close one for each step."""
        zeros = self._matrix(f"{name}_zeros", np.zeros((size, self.channels)))
        self._chain("input", zeros)
        ends: list[str] = []
        for _ in range(steps):
            before, now = (self._matrix(f"{name}_{e}", np.eye(size)) for e in ("before", "now"))
            self._chain(
                before, self._matrix(f"{name}_loop", np.zeros((size, size))), now, closes=True
            )
            self._chain(zeros, before)
            if ends:
                self._chain(ends[-1], now)
            ends += [now, before]
        return ends[0], ends[-1]


def delay_weights(nodes: dict[str, Any]) -> float:
    """How many weights the loops for these nodes' delays would take."""
    delays = (node.delay for node in nodes.values() if type(node).__name__ == "Delay")
    return sum(3 * len(each) ** 2 * each[0] * 1000 / DT_MS for each in delays)
