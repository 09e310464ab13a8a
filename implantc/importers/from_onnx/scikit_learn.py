"""scikit-learn's estimators, as skl2onnx writes them."""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import onnx
from onnx import helper

from implantc.importers.classes import class_name
from implantc.importers.from_onnx.files import outer_reads
from implantc.importers.from_onnx.sites import Site
from implantc.importers.problems import Unsupported
from implantc.importers.tracing import algebra, norms, products
from implantc.importers.tracing.tape import Ids
from implantc.ir.graph import Curve, Floats

DOMAIN = "ai.onnx.ml"
CLASSIFIERS = ("LinearClassifier", "SVMClassifier")
SMALLEST_NORM = 1e-12  # a row of zeros stays as it is


def make_numeric(
    model: onnx.ModelProto, stored: dict[str, np.ndarray], wanted: str | None
) -> tuple[str, ...]:
    """Let a classifier give its class's position in place of its label, and return the labels.

    That becomes its only output, unless another is wanted. A table of probabilities becomes the
    tensor that it was made from, and an input of whole counts takes any number.
    """
    graph = model.graph
    if not any(node.domain == DOMAIN for node in graph.node):
        return ()
    makers = {name: node for node in graph.node for name in node.output}
    for each in graph.input:
        readers = [node for node in graph.node if each.name in node.input]
        converts = all(node.domain == DOMAIN or node.op_type == "Cast" for node in readers)
        if converts and each.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            each.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    outputs = {each.name: each.name for each in graph.output}  # and the tensors that they are
    labels: list[Any] = []
    for name in list(outputs):
        node = makers.get(name)
        for _ in graph.node:
            if node and node.op_type in ("Identity", "Cast", "Reshape"):
                node = makers.get(node.input[0])
        if node and node.op_type == "ZipMap":
            outputs[name] = node.input[0]
        elif not labels and node and (found := _labelled(node, name, makers, stored)):
            outputs[name], labels = found
            label = name
    if labels:
        kept = wanted if wanted in outputs else label
        if wanted is None or kept == wanted:
            outputs = {kept: outputs[kept]}
        labels = labels if kept == label or _is_table(makers.get(kept)) else []
    _keep_only(graph, outputs)
    return tuple(map(class_name, labels))


def _is_table(node: onnx.NodeProto | None) -> bool:
    return bool(node and node.op_type == "ZipMap")


def _labelled(
    node: onnx.NodeProto, output: str, makers: dict, stored: dict[str, np.ndarray]
) -> tuple[str, list[Any]] | None:
    """The tensor of positions and the labels, if this node gives the output a label."""
    if node.op_type == "ArrayFeatureExtractor" and node.input[0] in stored:
        return node.input[1], stored[node.input[0]].ravel().tolist()
    while node.op_type in CLASSIFIERS and output not in node.output:
        output = makers[output].input[0]
    if node.op_type not in CLASSIFIERS or output != node.output[0]:
        return None
    for each in node.attribute:
        if each.name.startswith("classlabels") and (labels := helper.get_attribute_value(each)):
            each.CopyFrom(helper.make_attribute("classlabels_ints", range(len(labels))))
            return output, labels
    return None


def _keep_only(graph: onnx.GraphProto, outputs: dict[str, str]) -> None:
    """Give the graph these outputs, each a copy of a tensor, and drop what they do not need."""
    needed, nodes = set(outputs.values()), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(outer_reads(node))
            nodes.append(node)
    copies = [helper.make_node("Identity", [b], [a]) for a, b in outputs.items() if a != b]
    kept = helper.make_graph([*reversed(nodes), *copies], graph.name, graph.input, [])
    kept.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    kept.initializer.extend(graph.initializer)
    graph.CopyFrom(kept)


def _scaler(site: Site) -> Ids:
    centred = algebra.subtract(site.tape, site.x, np.array(site.get("offset", 0.0)))
    return algebra.multiply(site.tape, centred, np.array(site.get("scale", 1.0)))


def _normalizer(site: Site) -> Ids:
    norms = {"L1": algebra.absolute_total, "L2": algebra.length, "MAX": algebra.largest}
    norm = norms[site.get("norm", "MAX")](site.tape, site.x)[..., None]
    return algebra.divide(site.tape, site.x, algebra.maximum(site.tape, norm, SMALLEST_NORM))


def _imputer(site: Site) -> np.ndarray:
    tape, missing = site.tape, site.get("replaced_value_float", 0.0)
    fill = np.array(site.get("imputed_value_floats"))
    if np.isnan(missing):  # which no bin holds
        return site.x
    return algebra.select(tape, algebra.equal(tape, site.x, missing), fill, site.x)


def _features(site: Site) -> np.ndarray:
    return site.x[..., site.tape.fixed(site.operands[1], "indices").astype(int).ravel()]


def _transformed(site: Site, scores: Ids) -> Ids:
    match site.get("post_transform", "NONE"):
        case "NONE":
            return scores
        case "LOGISTIC":
            return algebra.curve(site.tape, scores, Curve.SIGMOID)
        case "SOFTMAX":
            return norms.softmax(site.tape, scores, -1, False)
        case other:
            raise Unsupported(f"it transforms its outputs by {other}", "Use a softmax, or nothing.")


def _linear(site: Site) -> Ids:
    weight = np.reshape(site.get("coefficients"), (-1, site.x.shape[-1]))
    return products.linear(site.tape, site.x, weight, np.array(site.get("intercepts", 0.0)))


def _linear_regressor(site: Site) -> Ids:
    site.get("targets")  # the coefficients show how many
    if site.get("post_transform", "NONE") != "NONE":
        raise Unsupported("it transforms its outputs", "Export it with no post_transform.")
    return _linear(site)


def _label(site: Site, scores: Ids) -> Ids:
    """The label of the best score. Those that `make_numeric` has left are not positions."""
    site.get("classlabels_strings")
    position, labels = algebra.argmax(site.tape, scores), site.get("classlabels_ints", [])
    if labels == list(range(len(labels))):
        return position
    chosen = algebra.equal(site.tape, position, np.arange(len(labels), dtype=float))
    return products.linear(site.tape, chosen, np.array([labels], float))


def _linear_classifier(site: Site) -> list[Ids]:
    scores = _linear(site)
    if scores.shape[-1] > 1:
        return [_label(site, scores), _transformed(site, scores)]
    site.get("post_transform")  # which bears on the scores alone
    return [_label(site, np.concatenate([site.tape.ids(np.zeros(scores.shape)), scores], -1))]


def _support_vectors(site: Site) -> Floats:
    if (kernel := site.get("kernel_type", "LINEAR")) != "LINEAR":
        raise Unsupported(
            f"its kernel is {kernel}", "Train it with a linear kernel, or use an MLP."
        )
    width = site.x.shape[-1]
    return np.reshape(site.get("support_vectors") or np.eye(width), (-1, width))


def _support_vector_regressor(site: Site) -> Ids:
    site.get("n_supports")
    weight = np.array([site.get("coefficients")]) @ _support_vectors(site)
    return products.linear(site.tape, site.x, weight, np.array(site.get("rho")))


def _support_vector_classifier(site: Site) -> list[Ids]:
    """Each pair of classes has a margin, whose sign is a vote. Only the label is translated.

    The vectors are grouped by class, and each has a coefficient against every other class.
    """
    tape, vectors = site.tape, _support_vectors(site)
    site.read.update(("prob_a", "prob_b", "post_transform"))  # they bear on the scores alone
    if not (counts := site.get("vectors_per_class")):
        raise Unsupported("it has no support vectors", "Export it with skl2onnx.")
    groups = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]))]
    coefficients = np.reshape(site.get("coefficients"), (len(groups) - 1, -1))
    pairs = list(combinations(range(len(groups)), 2))
    weight = [
        coefficients[second - 1, groups[first]] @ vectors[groups[first]]
        + coefficients[first, groups[second]] @ vectors[groups[second]]
        for first, second in pairs
    ]
    margins = products.linear(tape, site.x, np.array(weight), np.array(site.get("rho")))
    firsts, seconds = np.eye(len(groups))[np.transpose(pairs)]
    wins = algebra.greater(tape, margins, 0.0)
    return [_label(site, products.linear(tape, wins, (firsts - seconds).T, seconds.sum(axis=0)))]


ESTIMATORS: dict[str, Callable[[Site], Any]] = {
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "Imputer": _imputer,
    "Binarizer": lambda site: algebra.greater(site.tape, site.x, site.get("threshold", 0.0)),
    "ArrayFeatureExtractor": _features,
    "LinearRegressor": _linear_regressor,
    "LinearClassifier": _linear_classifier,
    "SVMRegressor": _support_vector_regressor,
    "SVMClassifier": _support_vector_classifier,
}
