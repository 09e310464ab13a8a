"""Each float pass keeps a graph's outputs, and makes the change that it is there for."""

from functools import reduce

import numpy as np
import pytest

from implantc.ir import graph as ir
from implantc.ir.graph import Curve
from implantc.optimize import Objective, optimize
from tests.graphs import Layers, float_outputs, random_counts, random_graph


def sparse_counts(channels):
    return np.random.default_rng(1).poisson(0.03, (600, channels)).astype(np.uint8)


def optimized(layers, output, inputs=None, goal=Objective.SPEED):
    graph = layers.builder.finish(layers.speed_up(output))
    inputs = sparse_counts(graph.channels) if inputs is None else inputs
    result = optimize(graph, inputs, goal)
    np.testing.assert_allclose(
        float_outputs(result, inputs), float_outputs(graph, inputs), atol=1e-8
    )
    return result


def shapes(graph):
    return [node.weight.shape for node in graph.linears]


def of_kind(graph, kind):
    return [node for node in graph.nodes if isinstance(node, kind)]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_outputs(seed):
    graph = random_graph(seed)
    inputs = random_counts(graph.channels, 300, seed)
    result = optimize(graph, inputs, list(Objective)[seed % 2])
    np.testing.assert_allclose(
        float_outputs(result, inputs), float_outputs(graph, inputs), atol=1e-8
    )


@pytest.mark.parametrize(
    ("rate", "goal", "expected"),
    [
        (0.03, Objective.SPEED, [(96, 96)]),
        (3.0, Objective.SPEED, [(32, 96), (96, 32)]),
        (0.03, Objective.SIZE, [(32, 96), (96, 32)]),
    ],
)
def test_linear_maps_fold_only_where_that_is_cheaper(rate, goal, expected):
    layers = Layers(0, 96)
    output = layers.linear(layers.linear("input", 32), 96)
    inputs = np.random.default_rng(0).poisson(rate, (300, 96))
    assert shapes(optimized(layers, output, inputs, goal)) == expected


def test_a_matrix_of_low_rank_is_factored():
    layers = Layers(0, 64)
    output = layers.builder.linear("input", layers.weights(80, 4) @ layers.weights(4, 64))
    inputs = np.random.default_rng(0).poisson(3.0, (300, 64))
    assert shapes(optimized(layers, output, inputs)) == [(4, 64), (80, 4)]


def test_scalings_around_a_pooled_product_disappear():
    layers = Layers(0, 20)
    pooled = layers.builder.pool(layers.standardise("input"), 5)
    result = optimized(layers, layers.standardise(layers.builder.hold(layers.linear(pooled))))
    assert [type(node) for node in result.nodes] == [ir.Pool, ir.Linear, ir.Hold]


@pytest.mark.parametrize(("stride", "pooled"), [(2, 96), (16, 6)])
def test_channels_are_picked_after_pooling_unless_few_are_kept(stride, pooled):
    layers = Layers(0, 96)
    kept = layers.builder.gather("input", np.arange(0, 96, stride))
    result = optimized(layers, layers.linear(layers.builder.pool(kept, 10)))
    assert result.tensors[of_kind(result, ir.Pool)[0].output].size == pooled


def test_a_window_of_sparse_counts_is_projected_before_it_is_summed():
    layers = Layers(0, 96)
    result = optimized(layers, layers.linear(layers.builder.window_sum("input", 50), 16))
    assert result.linears[0].sources == ("input",)
    assert result.tensors[of_kind(result, ir.WindowSum)[0].output].size == 16


def test_a_convolution_on_standardised_counts_reads_the_counts_once():
    layers = Layers(0, 96)
    scaled = layers.standardise("input")
    taps = layers.builder.join([layers.builder.delay(scaled, age) for age in range(3)])
    result = optimized(layers, layers.linear(taps, 10))
    assert [(node.sources, node.weight.shape) for node in result.linears] == [
        (("input",), (30, 96))
    ]


def test_a_map_shared_by_several_ages_runs_once():
    layers = Layers(0, 30)
    assert shapes(optimized(layers, layers.shared_over_ages("input"))) == [(3, 30)]


@pytest.mark.parametrize(
    ("spacing", "goal", "products"),
    [(2, Objective.SPEED, 1), (50, Objective.SPEED, 3), (2, Objective.SIZE, 3)],
)
def test_a_widening_map_of_several_ages_runs_once_if_its_history_is_short(spacing, goal, products):
    layers = Layers(0, 32)
    weight, builder = layers.weights(96, 32), layers.builder
    dense = builder.function(Curve.SIGMOID, "input")
    ages = [builder.linear(builder.delay(dense, spacing * age), weight) for age in range(3)]
    inputs = np.random.default_rng(0).poisson(3.0, (300, 32))
    assert len(optimized(layers, builder.join(ages), inputs, goal).linears) == products


def test_a_sum_of_very_many_terms_needs_no_deep_recursion():
    layers = Layers(0, 2)
    terms = [layers.builder.delay("input", age) for age in range(1, 1100)]
    assert len(optimized(layers, reduce(layers.builder.add, terms)).nodes) == 2 * len(terms) - 1


def test_a_look_up_of_sparse_counts_stays_sparse():
    layers = Layers(0, 30)
    result = optimized(layers, layers.linear(layers.log_softplus("input")))
    (curve,) = of_kind(result, ir.Function)
    assert curve.curves == (Curve.SOFTPLUS, Curve.LOG)
    assert curve.offset == pytest.approx(-np.log(np.log(2)))


def test_input_and_recurrent_spikes_share_one_product():
    layers = Layers(0, 30)
    (product,) = optimized(layers, layers.lif("input")).linears
    assert len(product.sources) == 2


def test_units_and_channels_that_nothing_reads_are_removed():
    layers = Layers(0, 40)
    weight = layers.weights(12, 40)
    weight[:, 10:30] = 0
    hidden = layers.builder.clip(layers.builder.linear("input", weight), 0, np.inf)
    assert shapes(optimized(layers, layers.half_read(layers.leaky(hidden)))) == [(6, 20), (8, 6)]


@pytest.mark.parametrize(("rate", "sparse"), [(0.03, True), (4.0, False)])
def test_a_product_reads_sparse_counts_from_before_a_layer_norm(rate, sparse):
    layers = Layers(0, 96)
    builder = layers.builder
    mean = builder.multiply(builder.reduce(ir.Reduction.SUM, "input"), 1 / 96)
    normal = builder.binary(
        ir.Operator.DIVIDE, builder.subtract("input", mean), builder.add(mean, 1)
    )
    inputs = np.random.default_rng(0).poisson(rate, (300, 96))
    (product,) = optimized(layers, layers.linear(normal, 32), inputs).linears
    assert (product.sources == ("input",)) == sparse
