"""Passes that make a float graph cheaper without changing what it computes."""

from collections.abc import Callable

import numpy as np

from implantc.ir.graph import Graph
from implantc.ir.passes import expand_cells, remove_dead_nodes
from implantc.optimize import affine, exponentials, history, products, sums, tidy, units
from implantc.optimize.choices import Choices
from implantc.optimize.costs import Costs, Objective

MAX_ROUNDS = 16  # each round of the local rules moves a scaling or a slice past one more node

# Always worth doing, and repeated until none applies.
LOCAL_PASSES: tuple[Callable[[Graph], Graph], ...] = (
    tidy.fold_constants,
    tidy.simplify_routing,
    sums.collect_terms,
    affine.move_scalings,
    affine.fold_scalings,
    products.absorb_routing,
    tidy.merge_duplicates,
    history.share_delayed_work,
)

# These weigh cycles and bytes on the calibration data. Each runs once, in this order.
COSTED_PASSES: tuple[Callable[[Graph, Costs], Graph], ...] = (
    units.remove_dead_units,
    history.pool_before_gathering,
    history.project_before_summing,
    history.project_before_delaying,
    products.keep_lookups_sparse,
    products.project_before_normalizing,
    products.fold_linear_maps,
    history.widen_before_delaying,
    products.factor_linear_maps,
    products.group_sources,
)
# These rest on the weights' present values, which an updatable model may not keep.
VALUE_PASSES = (units.remove_dead_units, products.factor_linear_maps)


def _simplified(graph: Graph) -> Graph:
    for _ in range(MAX_ROUNDS):
        before = graph.nodes
        for local_pass in LOCAL_PASSES:
            graph = remove_dead_nodes(local_pass(graph))
        if graph.nodes == before:
            break
    return graph


def optimize(
    graph: Graph,
    inputs: np.ndarray,
    goal: Objective = Objective.SPEED,
    choices: Choices | None = None,
) -> Graph:
    """Run every pass. `inputs` are [bins, channels] of typical data.

    Given `choices`, the result's form depends on no weight and no input except through those.
    """
    passes = [each for each in COSTED_PASSES if not (choices and each in VALUE_PASSES)]
    graph = _simplified(remove_dead_nodes(exponentials.recognise_curves(expand_cells(graph))))
    costs = Costs(graph, inputs, goal, choices or Choices())
    for costed_pass in passes:
        changed = costed_pass(graph, costs)
        if changed.nodes != graph.nodes:
            graph = _simplified(remove_dead_nodes(changed))
            costs = Costs(graph, inputs, goal, costs.choices)
    return graph


__all__ = ["Objective", "optimize"]
