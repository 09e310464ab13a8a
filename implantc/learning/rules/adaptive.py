"""The default rule: a softmax decoder that treats each bit of feedback as unreliable evidence.

    x = the features, compressed if they are counts, less their running mean, over their running
        mean absolute deviation, and clipped
    z = W x + b;  the action is argmax(z + trust x memory)
    p = softmax(z + trust x memory), with a floor;  q ~ p x the bit's likelihood under each action
    W += rate (q - softmax z) x';  trust += TRUST_RATE (q - p) . memory

`memory` holds each action's last verdict, fading. Where intentions last, `trust` grows and the
rule stops repeating a mistake at once; where they do not, it stays at zero. W is trained to decode
with no help from the memory, so it still works when feedback stops. The floor keeps a confident
decoder listening, which lets it recover from a change and keeps its weights bounded. The
rate falls with experience, so that noise averages out, and rises again when the rewards drop.

The constants were chosen on one monkey's recordings and on synthetic data of other shapes.
"""

import math
from contextlib import nullcontext

import numpy as np

from implantc.ir import program as ir
from implantc.ir.graph import Curve, Operator, Reduction
from implantc.ir.graph_builder import GraphBuilder
from implantc.ir.program import FEEDBACK, REWARD
from implantc.learning.rules import floats
from implantc.learning.rules.base import Arrays, Rule
from implantc.learning.rules.writer import RuleWriter
from implantc.support.cache import jit

ODDS = 4  # that a bit of feedback is true
FLOOR = 0.016  # shared among the actions, as a multiple of the best one's probability
TRUST_RATE, LARGEST_TRUST, FADE = 1 / 8, 4, 3 / 4
# The rate halves after PATIENCE rewards for each action, and ends at 1 / (1 + OLDEST). It starts
# again when the mean of the last 2**RECENT_BITS rewards is FALL below that of 2**USUAL_BITS.
PATIENCE, OLDEST, RECENT_BITS, USUAL_BITS, FALL = 125, 4, 6, 9, 0.2
LARGEST_BIAS = 32
KNEE = 4  # counts become log(1 + count / KNEE)
# The running statistics take a sample this often, and forget over 2**HORIZON_BITS samples. Until
# they have WARM_UP samples, x is faded in.
SAMPLE_MS, HORIZON_BITS, WARM_UP = 100, 10, 6
UNIT, X_LIMIT = 40, 128  # one mean absolute deviation as an integer, and the int8 range

# Fraction bits: of logits, exponentials' arguments and probabilities, and of what each names.
LOGIT_BITS, EXPONENT_BITS, P_BITS = 8, 4, 12
MEMORY_BITS, TRUST_BITS, COUNT_BITS, REWARD_BITS, PACE_BITS, GAIN_BITS = 6, 12, 4, 20, 8, 8
LEVEL_GAIN = 255 / math.log1p(255 / KNEE)
EXPONENTIALS = np.rint(2**P_BITS * np.exp(-np.arange(128) / 2**EXPONENT_BITS))


def _level(counts: np.ndarray) -> np.ndarray:
    return LEVEL_GAIN * np.log1p(counts / KNEE)


class Adaptive(Rule):
    name = "adaptive"
    uses_seed = False

    @property
    def rate(self) -> float:
        """Larger for more actions; smaller for more features and for bins that repeat."""
        problem = self.problem
        return min(0.2 * math.sqrt(problem.actions / problem.port.size / problem.span_bins), 0.3)

    @property
    def patience(self) -> int:
        return round(PATIENCE * self.problem.actions * math.sqrt(self.problem.span_bins))

    @property
    def sum_bits(self) -> int:
        """Fraction bits of W x. More features have smaller weights, which move in smaller steps."""
        return 17 + (self.problem.port.size >= 16) + (self.problem.port.size >= 64)

    @property
    def sample_bins(self) -> int:
        return max(1, round(SAMPLE_MS / self.problem.bin_ms))

    @property
    def count_units(self) -> np.ndarray:
        """The power of two that each channel's counts are divided by, to index the table of levels.

        The deviation counts for no more than the mean, since one artefact can make it any size.
        """
        mean, deviation = self.problem.statistics.offset, self.problem.statistics.scale
        usual = mean + 2 * np.minimum(deviation, mean)
        return 2 ** np.ceil(np.log2(np.maximum(usual / 255, 1)))

    @property
    def least_deviation(self) -> float:
        """Added to each deviation, so that a nearly silent feature's noise is not magnified."""
        spread = float(np.median(self.problem.statistics.scale))
        return 0.5 if self.problem.counts else max(1, round(spread / 32))

    def write_normalised(self, writer: RuleWriter) -> str:
        port, levels, fine = self.problem.port, self.problem.port.name, 0
        writer.layer = "normalise"
        if self.problem.counts:
            largest = self.count_units.max()
            alike = writer.multiply(port.name, writer.operand(largest / self.count_units, "gains"))
            counts = writer.narrow(alike, int(math.log2(largest)), 8, "counts", signed=False)
            fine = COUNT_BITS
            table = writer.constant(np.rint(2**fine * _level(np.arange(256))), "levels")
            levels = writer.emit(ir.Lookup, "level", [counts], table, 0, 0)
        zeros, scale = np.zeros(port.size), 2.0 ** -(fine + HORIZON_BITS)
        limit = 1 << writer.interval(levels).peak.bit_length() + HORIZON_BITS
        mean = writer.learn("mean", zeros, -limit, limit - 1, scale)
        deviation = writer.learn("deviation", zeros, 0, 2 * limit - 1, scale)
        samples = writer.learn("samples", 0, 0, 2**HORIZON_BITS)

        error = writer.subtract(levels, writer.shift(mean, HORIZON_BITS, "centre"), "error")
        spread = writer.shift(deviation, HORIZON_BITS, "spread")
        ramp = writer.multiply(writer.add(samples, -2), UNIT // (WARM_UP - 2), "ramp")
        scaled = writer.multiply(error, writer.clip(ramp, 0, UNIT, "gain"), "scaled")
        divisor = writer.add(spread, round(self.least_deviation * 2**fine), "divisor")
        ratio = writer.binary(Operator.DIVIDE, scaled, divisor, "ratio")
        features = writer.keep(writer.clip(ratio, -X_LIMIT, X_LIMIT - 1), "features")
        writer.scaled(features, 1 / UNIT)

        # Rates of 1 / samples make both statistics plain means until the horizon is reached. The
        # first sample has no mean to deviate from.
        period = self.sample_bins
        with writer.when(_write_clock(writer, period)) if period > 1 else nullcontext():
            count = writer.add(samples, 1, "count")
            rate = writer.binary(Operator.DIVIDE, 2**HORIZON_BITS + 1, count, "rate")
            distance = writer.binary(Operator.MAXIMUM, error, writer.subtract(0, error), "distance")
            gap = writer.subtract(distance, spread, "gap")
            later_rate = writer.select(samples, rate, 0, "later_rate")
            writer.update(mean, writer.add(mean, writer.multiply(error, rate), "next_mean"))
            moved = writer.add(deviation, writer.multiply(gap, later_rate), "next_deviation")
            writer.update(deviation, moved)
            writer.update(samples, count)
        return features

    def write(self, writer: RuleWriter) -> str:
        actions, size = self.problem.actions, self.problem.port.size
        self.initial |= {
            "readout": np.zeros((actions, size + 1)),
            "statistics": np.zeros((2, size)),
            "memory": np.zeros(actions),
            "scalars": np.zeros(5),  # bins seen, trust, age, and the recent and usual rewards
        }
        features, bits = self.write_normalised(writer), self.sum_bits
        writer.layer = "readout"
        largest = LARGEST_BIAS << bits
        weights = writer.weights(np.zeros((actions - 1, size)), features, UNIT / 2**bits, largest)
        biases = writer.learn("biases", np.zeros(actions - 1), -largest, largest - 1, 2.0**-bits)
        sums = writer.add(writer.matvec(weights, [features]), biases, "biased")
        others = writer.narrow(sums, bits - LOGIT_BITS, 15, "logits")
        logits = writer.keep(writer.with_first_score(others), "last_logits")

        writer.layer = "choice"
        trust = writer.learn("trust", 0, 0, (LARGEST_TRUST << TRUST_BITS) - 1, 2.0**-TRUST_BITS)
        memory = writer.register(np.zeros(actions), -(2**MEMORY_BITS), 2**MEMORY_BITS, "memory")
        writer.scaled(memory, 2.0**-MEMORY_BITS)
        faded = writer.shift(writer.multiply(memory, round(4 * FADE)), 2, "faded", leak=True)
        writer.store(memory, faded)
        nudges = writer.shift(writer.multiply(faded, trust), MEMORY_BITS + TRUST_BITS - LOGIT_BITS)
        totals = writer.keep(writer.add(logits, nudges, "nudged"), "last_totals")
        action = writer.best(totals, 2.0**-LOGIT_BITS)
        played = writer.keep(action, "last_action")

        reward = writer.start_entry(FEEDBACK, REWARD)
        writer.layer = "evidence"
        chosen = writer.one_hot(played, actions, "chosen")
        prior = writer.add(_write_exponentials(writer, totals), round(FLOOR / actions * 2**P_BITS))
        agrees = writer.binary(Operator.EQUAL, chosen, reward, "agrees")
        posterior = writer.select(agrees, writer.multiply(prior, ODDS), prior, "weighted")
        own = _write_exponentials(writer, logits)
        prior, posterior, own = (_write_shares(writer, each) for each in (prior, posterior, own))
        _write_trust(writer, trust, memory, writer.subtract(posterior, prior, "news"))
        verdict = writer.select(reward, 2**MEMORY_BITS, -(2**MEMORY_BITS), "verdict")
        writer.store(memory, writer.select(chosen, verdict, memory, "remembered"))

        writer.layer = "update"
        errors = writer.relative_to_first(writer.subtract(posterior, own, "errors"))
        # A weight moves by error x gain x feature / 2**(P_BITS + GAIN_BITS), in its own units. The
        # factors are cut to 16 bits, so that a core can update two weights at a time.
        gain = round(self.rate / UNIT**2 * 2 ** (bits + GAIN_BITS))
        gain_now = writer.multiply(_write_pace(writer, reward, self.patience), gain)
        scaled = writer.multiply(errors, writer.shift(gain_now, PACE_BITS, "gain"))
        dropped = max((2 * gain << P_BITS).bit_length() - 15, 0)
        factors, rest = writer.narrow(scaled, dropped, 16, "factors"), P_BITS + GAIN_BITS - dropped
        writer.outer_update(weights, factors, features, rest)
        change = writer.rescale(writer.multiply(factors, UNIT**2), rest, "change")
        writer.update(biases, writer.add(biases, change))
        return action

    def play(
        self, state: Arrays, inputs: np.ndarray, taught: np.ndarray, wrong: np.ndarray
    ) -> np.ndarray:
        learner = (state[name] for name in ("readout", "statistics", "memory", "scalars"))
        settings = float(self.least_deviation), self.sample_bins, self.rate, self.patience
        levels = _level(inputs / self.count_units) if self.problem.counts else inputs.astype(float)
        return _play(*learner, *settings, levels, taught, wrong)

    def scores(self, graph: GraphBuilder, features: str, values: Arrays) -> str:
        graph.layer, gain = "normalise", 1.0
        if self.problem.counts:
            ratio = graph.multiply(features, 1 / (KNEE * self.count_units))
            features, gain = graph.function(Curve.LOG, graph.add(ratio, 1.0), "level"), LEVEL_GAIN
        centred = graph.subtract(features, values["mean"] / gain, "error")
        ratio = graph.multiply(centred, gain / (values["deviation"] + self.least_deviation))
        clipped = graph.clip(ratio, -X_LIMIT / UNIT, X_LIMIT / UNIT)
        graph.layer = "readout"
        matrix = np.pad(np.column_stack([values["readout"], values["biases"]]), ((1, 0), (0, 0)))
        matrix -= matrix.mean(axis=0)  # so that a small weight is one that matters little
        return graph.linear(clipped, matrix[:, :-1], matrix[:, -1], "scores")


def _write_clock(writer: RuleWriter, period: int) -> str:
    """A flag that is set in the first bin of each period."""
    phase = writer.register(0, 0, period - 1, "phase")
    due = writer.binary(Operator.EQUAL, phase, 0, "due")
    writer.store(phase, writer.add_modulo(phase, 1, period))
    return due


def _write_trust(writer: RuleWriter, trust: str, memory: str, news: str) -> None:
    total = writer.reduce(Reduction.SUM, writer.multiply(news, memory, "terms"))
    bits = P_BITS + MEMORY_BITS - TRUST_BITS - round(math.log2(TRUST_RATE))
    writer.update(trust, writer.add(trust, writer.rescale(total, bits, "trust_change")))


def _write_pace(writer: RuleWriter, reward: str, patience: int) -> str:
    """patience / (patience + age), where the age starts again if the rewards fall off."""
    means = []
    for name, bits in (("recent", RECENT_BITS), ("usual", USUAL_BITS)):
        mean = writer.learn(name, 0, 0, 2**REWARD_BITS)
        kept = writer.multiply(mean, 2**bits - 1)
        means.append(writer.shift(writer.add(kept, writer.multiply(reward, 2**REWARD_BITS)), bits))
        writer.store(mean, means[-1])
    fall = writer.subtract(means[1], means[0], "fall")
    changed = writer.binary(Operator.GREATER, fall, round(FALL * 2**REWARD_BITS), "changed")
    age = writer.learn("age", 0, 0, OLDEST * patience)
    older = writer.clip(
        writer.select(changed, 0, writer.add(age, 1)), 0, OLDEST * patience, "older"
    )
    writer.store(age, older)
    return writer.binary(
        Operator.DIVIDE, patience << PACE_BITS, writer.add(older, patience), "pace"
    )


def _write_exponentials(writer: RuleWriter, logits: str) -> str:
    below = writer.subtract(writer.reduce(Reduction.MAXIMUM, logits), logits, "below")
    index = writer.narrow(below, LOGIT_BITS - EXPONENT_BITS, 7, "index", signed=False)
    table = writer.constant(EXPONENTIALS, "exponentials")
    return writer.emit(ir.Lookup, "exponential", [index], table, 0, 0)


def _write_shares(writer: RuleWriter, weights: str) -> str:
    """Weights over their sum. The largest is at least 1, which the clip tells the prover."""
    total = writer.clip(writer.reduce(Reduction.SUM, weights), 2**P_BITS, ir.INT32_MAX, "total")
    inverse = writer.binary(Operator.DIVIDE, 2 ** (P_BITS + 16), total, "inverse")
    shares = writer.shift(writer.multiply(weights, inverse), 16, "share")
    return writer.clip(shares, 0, 2 ** (P_BITS + 1) - 1, "shares")


@jit()
def _softmax(logits: np.ndarray, floor: float, out: np.ndarray) -> None:
    highest = logits.max()
    for action in range(len(logits)):
        out[action] = math.exp(logits[action] - highest) + floor
    _normalise(out)


@jit()
def _normalise(weights: np.ndarray) -> None:
    total = weights.sum()
    for action in range(len(weights)):
        weights[action] /= total


@jit(error_model="numpy")  # with no check for zero, the divisions are vectorised
def _play(
    weights: np.ndarray,
    statistics: np.ndarray,
    memory: np.ndarray,
    scalars: np.ndarray,
    least_deviation: float,
    sample_bins: int,
    rate: float,
    patience: int,
    inputs: np.ndarray,
    taught: np.ndarray,
    wrong: np.ndarray,
) -> np.ndarray:
    actions, chosen = len(weights), np.empty(len(inputs), np.int16)
    features, seen = np.ones(weights.shape[1]), int(scalars[0])
    trust, age, recent, usual = scalars[1:]
    logits, totals = np.empty(actions), np.empty(actions)
    own, prior, posterior = np.empty(actions), np.empty(actions), np.empty(actions)
    means, spreads = statistics[0], statistics[1]
    for row, levels in enumerate(inputs):
        samples = (seen + sample_bins - 1) // sample_bins
        pace = (seen % sample_bins == 0) / min(samples + 1, 2**HORIZON_BITS)
        gain = min(max((samples - 2) / (WARM_UP - 2), 0.0), 1.0)
        seen += 1
        for column in range(len(levels)):
            ratio = gain * (levels[column] - means[column]) / (spreads[column] + least_deviation)
            features[column] = min(max(ratio, -X_LIMIT / UNIT), X_LIMIT / UNIT)
        for column in range(len(levels) if pace else 0):
            error = levels[column] - means[column]
            means[column] += pace * error
            spreads[column] += pace * (samples > 0) * (abs(error) - spreads[column])
        floats.multiply(weights, features, logits)
        for action in range(actions):
            memory[action] *= FADE
            totals[action] = logits[action] + trust * memory[action]
        chosen[row] = np.argmax(totals)
        if taught[row] < 0:
            continue
        rewarded = (chosen[row] == taught[row]) != wrong[row]
        _softmax(logits, 0.0, own)
        _softmax(totals, FLOOR / actions, prior)
        for action in range(actions):
            posterior[action] = prior[action] * (ODDS if (action == chosen[row]) == rewarded else 1)
        _normalise(posterior)
        recent += (rewarded - recent) / 2**RECENT_BITS
        usual += (rewarded - usual) / 2**USUAL_BITS
        age = 0 if usual - recent > FALL else min(age + 1, OLDEST * patience)
        step = rate * patience / (patience + age)
        for action in range(actions):
            trust += TRUST_RATE * (posterior[action] - prior[action]) * memory[action]
            floats.add_to_row(weights, action, step * (posterior[action] - own[action]), features)
        trust = min(max(trust, 0.0), LARGEST_TRUST)
        memory[chosen[row]] = 1.0 if rewarded else -1.0
    scalars[:] = float(seen), trust, age, recent, usual
    return chosen
