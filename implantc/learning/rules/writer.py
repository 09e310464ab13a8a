"""The fixed-point idioms that the rules share. Qn is a number with n fraction bits."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from implantc.ir import program as ir
from implantc.ir.graph import Operator, Reduction
from implantc.ir.program_builder import ProgramBuilder

DRAW_BITS = 15
CURVE_BITS, CURVE_ENTRIES = 8, 65  # a curve takes Q8


class RuleWriter(ProgramBuilder):
    def __init__(self, port: ir.Input, taken: Iterable[str]) -> None:
        super().__init__(port, taken)
        # The registers that hold what was learned, as opposed to the last step's values.
        self.learned: dict[str, str] = {}

    def learn(self, name: str, initial: ArrayLike, low: int, high: int, scale: float = 1) -> str:
        """Declare a register whose content an exported firmware starts from."""
        integers = np.rint(np.divide(initial, scale)).clip(low, high)
        self.learned[name] = register = self.register(integers, low, high, name)
        return self.scaled(register, scale)

    def scaled(self, value: str, scale: float) -> str:
        """Say what one unit of a value stands for, which also lets it be traced."""
        self.scales[value] = scale
        return value

    def weights(self, initial: ArrayLike, source: str, scale: float, bias: int = 0) -> str:
        """The layer's matrix, as wide as 16 bits and a 32-bit product with `source` allow.

        The product leaves room for `bias`. `learned` lists the matrix under the layer's name.
        """
        bounds = self.interval(source)
        reach = int(np.maximum(-bounds.lows, bounds.highs).sum()) + 1
        limit = min(2**15, 2 ** int(math.log2((ir.INT32_MAX - bias) / reach)))
        register = self.learn("weights", initial, -limit, limit - 1, scale)
        self.learned[self.layer] = self.learned.pop("weights")
        return register

    def keep(self, value: str, name: str) -> str:
        """Store a value of the step, for the feedback to read.

        Even a byte is kept in 16 bits, which the kernels for learned weights take in pairs.
        """
        bounds = self.interval(value)
        low, high = min(bounds.low, 0), max(bounds.high, 256 if bounds.size > 1 else 0)
        register = self.register(np.zeros(bounds.size), low, high, name)
        self.store(register, value)
        return register

    def update(self, register: str, value: str, row: str | None = None) -> None:
        """Store a value, saturated to the register's range."""
        limits = self.prover.registers[register]
        self.store(register, self.clip(value, limits.low, limits.high, "held"), row)

    def narrow(self, source: str, bits: int, width: int, name: str, *, signed: bool = True) -> str:
        """Drop `bits` fraction bits and saturate to `width` bits."""
        low = -(2 ** (width - 1)) if signed else 0
        return self.clip(self.rescale(source, bits, f"{name}_wide"), low, low + 2**width - 1, name)

    def curve(
        self, function: Callable[..., np.ndarray], source: str, bits: int, reach: int, name: str
    ) -> str:
        """`function` of a value with `bits` fraction bits, saturated at +-`reach`."""
        span = 2 * reach << CURVE_BITS
        position = self.narrow(source, bits - CURVE_BITS, span.bit_length() - 1, f"{name}_input")
        values = np.rint(function(np.linspace(-reach, reach, CURVE_ENTRIES)))
        table = self.constant(values, f"{name}_table")
        spacing_bits = (span // (CURVE_ENTRIES - 1)).bit_length() - 1
        return self.emit(ir.Lookup, name, [position], table, -span // 2, spacing_bits)

    def one_hot(self, action: str, actions: int, name: str) -> str:
        return self.binary(Operator.EQUAL, self.constant(range(actions), "actions"), action, name)

    def part(self, source: str, start: int, stop: int, name: str) -> str:
        return self.emit(ir.Slice, name, [source], start, stop)

    def join(self, sources: list[str], name: str) -> str:
        return self.emit(ir.Join, name, sources)

    def with_first_score(self, others: str) -> str:
        """Scores for all actions, from those of all but the first relative to the first.

        Only differences between scores matter. Keeping just those saves a row of weights, and
        leaves no common part that could drift out of 16 bits.
        """
        return self.join([self.constant([0], "zero"), others], "scores")

    def relative_to_first(self, changes: str) -> str:
        others = self.part(changes, 1, self.interval(changes).size, "others")
        return self.subtract(others, self.part(changes, 0, 1, "first"), "relative")

    def best(self, scores: str, scale: float) -> str:
        return self.reduce(Reduction.ARGMAX, self.scaled(scores, scale), "best")

    def explore(self, best: str, actions: int, probability: float, seed: int) -> str:
        """`best`, or with this probability an action drawn uniformly. `floats.explore` agrees."""
        generator = self.learn("generator", seed, ir.INT32_MIN, ir.INT32_MAX)
        chance, pick = (self.emit(ir.Random, name, (), generator, 1) for name in ("chance", "pick"))
        explores = self.binary(
            Operator.GREATER, round(probability * 2**DRAW_BITS), chance, "explores"
        )
        drawn = self.shift(self.multiply(pick, actions), DRAW_BITS, "drawn")
        return self.select(explores, drawn, best, "action")
