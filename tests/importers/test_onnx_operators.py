"""Operators' attributes, loops and the pairing of state, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

from implantc.support.errors import InputError
from tests.importers.support import CHANNELS, assert_same, counts, imported

WINDOW, UNITS = 6, 3
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
port = helper.make_tensor_value_info


def normal(*shape):
    return np.float32(np.random.default_rng(sum(shape)).normal(0, 0.4, shape))


def saved(folder, nodes, inputs, outputs=("y",), opset=17, **constants):
    ports = [e if not isinstance(e, tuple) else port(e[0], FLOAT, e[1]) for e in inputs]
    stored = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "test", ports, results, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run


def pool(kind, **attributes):
    return [node(kind, ["x"], ["z"], kernel_shape=[3], **attributes)]


OVER_A_WINDOW = {
    "average without padding": (17, pool("AveragePool", pads=[2, 1])),
    "average with padding": (17, pool("AveragePool", pads=[1, 1], count_include_pad=1)),
    "same average": (17, pool("AveragePool", auto_pad="SAME_LOWER", strides=[2])),
    "ceiling average": (19, pool("AveragePool", strides=[2], ceil_mode=1)),
    "ceiling average with padding": (
        19,
        pool("AveragePool", strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1),
    ),
    "padded maximum": (17, pool("MaxPool", pads=[1, 2])),
    "ceiling maximum": (17, pool("MaxPool", strides=[2], ceil_mode=1)),
    "old softmax": (11, [node("Softmax", ["x"], ["z"])]),
    "old log softmax": (11, [node("LogSoftmax", ["x"], ["z"], axis=-2)]),
    "softmax": (13, [node("Softmax", ["x"], ["z"], axis=1)]),
    "old pad": (10, [node("Pad", ["x"], ["z"], pads=[0, 0, 2, 0, 1, 0], value=1.5)]),
    "reflected": (10, [node("Pad", ["x"], ["z"], pads=[0, 0, 2, 0, 0, 0], mode="reflect")]),
    "running sum": (17, [node("CumSum", ["x", "two"], ["z"], exclusive=1, reverse=1)]),
    "log sum exp": (17, [node("ReduceLogSumExp", ["x"], ["z"], axes=[2])]),
    "squares": (17, [node("ReduceSumSquare", ["x"], ["z"], axes=[2])]),
    "remainder": (17, [node("Mod", ["x", "offset"], ["z"], fmod=1)]),
    "whole": (17, [node("Cast", ["x"], ["n"], to=INT64), node("Div", ["n", "two"], ["z"])]),
}


@pytest.mark.parametrize("case", OVER_A_WINDOW)
def test_an_operator_keeps_its_attributes(tmp_path, case):
    opset, nodes = OVER_A_WINDOW[case]
    first = node("Sub", ["bins", "offset"], ["x"])  # so that values have both signs
    last = [node("Flatten", ["z"], ["flat"]), node("Cast", ["flat"], ["y"], to=FLOAT)]
    shape, constants = [1, CHANNELS, WINDOW], {"offset": np.float32(2.25), "two": 2}
    path = saved(tmp_path, [first, *nodes, *last], [("bins", shape)], opset=opset, **constants)
    run, padded = session(path), np.pad(counts(), ((WINDOW - 1, 0), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW, axis=0)
    expected = [run(None, {"bins": each[None].copy()})[0][0] for each in windows]
    assert_same(imported(path, outputs=0, window_bins=WINDOW), counts(), expected)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
def test_ties_go_to_the_index_that_the_file_says(tmp_path, kind, last):
    choice = node(kind, ["x"], ["y"], axis=1, select_last_index=last)
    path = saved(tmp_path, [choice], [("x", [None, CHANNELS])])
    assert_same(imported(path, outputs=0), counts(), session(path)(None, {"x": counts()})[0])


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (node("ScatterElements", ["x", "i", "x"], ["y"], axis=1, reduction="add"), "reduction add"),
        (node("LayerNormalization", ["x", "w"], ["z", "y"]), "extra outputs"),
        (
            node("BatchNormalization", ["x", *"wwww"], ["y", "m", "v"], training_mode=1),
            "with this training_mode",
        ),
    ],
)
def test_what_is_not_translated_is_refused_by_name(tmp_path, made, message):
    constants = {"i": np.zeros((1, CHANNELS), np.int64), "w": np.ones(CHANNELS, np.float32)}
    with pytest.raises(InputError, match=message):
        imported(saved(tmp_path, [made], [("x", [1, CHANNELS])], **constants), outputs=0)


LSTM_WEIGHTS = {"W": normal(1, 4 * UNITS, CHANNELS), "R": 3 * normal(1, 4 * UNITS, UNITS)}


def whole_lstm(folder):
    lstm = node("LSTM", ["x", "W", "R"], ["y"], hidden_size=UNITS)
    path = saved(folder, [lstm], [("x", [None, 1, CHANNELS])], **LSTM_WEIGHTS)
    return session(path)(None, {"x": counts()[:, None]})[0].reshape(-1, UNITS)


def test_lengths_may_be_an_input_and_activations_in_lower_case(tmp_path):
    expected, activations = whole_lstm(tmp_path), ["sigmoid", "tanh", "tanh"]
    lstm = node("LSTM", ["x", "W", "R", "", "n"], ["y"], hidden_size=UNITS, activations=activations)
    inputs = [("x", [None, 1, CHANNELS]), port("n", onnx.TensorProto.INT32, [1])]
    path = saved(tmp_path, [lstm], inputs, **LSTM_WEIGHTS)
    assert_same(imported(path, outputs=UNITS), counts(), expected)


def test_a_cell_stops_at_its_sequence_length(tmp_path):
    lstm = node("LSTM", ["x", "W", "R", "", "n"], ["", "y"], hidden_size=UNITS)
    path = saved(tmp_path, [lstm], [("x", [WINDOW, 1, CHANNELS])], n=np.int32([4]), **LSTM_WEIGHTS)
    run, padded = session(path), np.pad(counts(), ((WINDOW - 1, 0), (0, 0)))
    expected = [run(None, {"x": padded[t : t + WINDOW, None]})[0].ravel() for t in range(60)]
    assert_same(imported(path, outputs=UNITS), counts(), expected)


def lstm_step(folder, h, c, next_h, next_c, order):
    """`order` places the outputs: y, and the next h and c."""
    lstm = node("LSTM", ["x", "W", "R", "", "", h, c], ["y", next_h, next_c], hidden_size=UNITS)
    inputs = [("x", [1, 1, CHANNELS]), (h, [1, 1, UNITS]), (c, [1, 1, UNITS])]
    outputs = [{"y": "y", "h": next_h, "c": next_c}[each] for each in order]
    return saved(folder, [lstm], inputs, outputs, **LSTM_WEIGHTS)


@pytest.mark.parametrize(
    "ports",
    [
        "h_in c_in h_out c_out ych",
        "h_in c_in h_out c_out chy",
        "h0 c0 hn cn ych",
        "h0 c0 h1 c1 ych",
        "h_0 c_0 h_n c_n ych",
        "hidden cell new_h new_c ych",
        "prevHidden prevCell nextHidden nextCell ych",
        "state_in_0 state_in_1 state_out_0 state_out_1 ych",
        "past.h past.c present.h present.c ych",
        "h memory h_next other ych",
        "onnx::LSTM_1 onnx::LSTM_2 17 18 yhc",
        "input_2 input_3 output_1 output_2 yhc",
        "h c getitem_1 getitem_2 yhc",
    ],
)
def test_state_is_paired_by_name_and_failing_that_by_position(tmp_path, ports):
    expected = whole_lstm(tmp_path)
    assert_same(imported(lstm_step(tmp_path, *ports.split()), outputs=UNITS), counts(), expected)


@pytest.mark.parametrize("ports", ["a b p q ych", "in_0 in_1 out_0 out_1 ych"])
def test_state_that_cannot_be_paired_surely_is_refused(tmp_path, ports):
    with pytest.raises(InputError, match="does not make clear which of its outputs"):
        imported(lstm_step(tmp_path, *ports.split()), outputs=UNITS)


RNN_WEIGHTS = {"W": normal(CHANNELS, UNITS), "U": normal(UNITS, UNITS), "h0": normal(1, UNITS)}
RNN_STEP = [
    node("MatMul", ["bin", "W"], ["a"]),
    node("MatMul", ["h", "U"], ["b"]),
    node("Add", ["a", "b"], ["drive"]),
    node("Tanh", ["drive"], ["next"]),
    node("Identity", ["next"], ["shown"]),
]
STEP_OUTPUTS = [port(name, FLOAT, [1, UNITS]) for name in ("next", "shown")]


def plain_rnn(inputs):
    state, outputs = RNN_WEIGHTS["h0"][0], []
    for row in inputs:
        outputs.append(state := np.tanh(row @ RNN_WEIGHTS["W"] + state @ RNN_WEIGHTS["U"]))
    return outputs


def keras_loop(folder, bins, trips="length", goes_on=None):
    """As tf2onnx writes a while loop: it counts for itself, and gathers from the outer graph."""
    counting = [
        node("Add", ["t", "one"], ["t2"]),
        *(goes_on or [node("Less", ["t2", "length"], ["go2"])]),
    ]
    inputs = [
        port("i", INT64, []),
        port("go", BOOL, []),
        port("t", INT64, []),
        port("h", FLOAT, None),
    ]
    steps = [node("Gather", ["by_time", "t"], ["bin"]), *RNN_STEP, *counting]
    outputs = [port("go2", BOOL, []), port("t2", INT64, []), *STEP_OUTPUTS]
    body = helper.make_graph(steps, "body", inputs, outputs)
    nodes = [
        node("Transpose", ["x"], ["by_time"], perm=[1, 0, 2]),
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "one"], ["length"]),
        node("Loop", [trips, "yes", "zero", "h0"], ["count", "last", "all"], body=body),
        node("Transpose", ["all"], ["y"], perm=[1, 0, 2]),
    ]
    constants = {"one": 1, "zero": 0, "yes": True, "huge": 2**62, "far": np.float32(1e9)}
    return saved(folder, nodes, [("x", [1, bins, CHANNELS])], **constants, **RNN_WEIGHTS)


@pytest.mark.parametrize(("bins", "trips"), [(10, "length"), (None, "huge"), (None, "")])
def test_a_loop_over_time_streams(tmp_path, bins, trips):
    graph = imported(keras_loop(tmp_path, bins, trips), outputs=UNITS)
    assert_same(graph, counts(), plain_rnn(counts()))


def test_a_loop_that_the_input_ends_is_refused(tmp_path):
    ending = [
        node("ReduceMax", ["next"], ["top"], keepdims=0),
        node("Less", ["top", "far"], ["go2"]),
    ]
    with pytest.raises(InputError, match="number of trips depends on the input"):
        imported(keras_loop(tmp_path, 10, goes_on=ending), outputs=UNITS)


def test_a_scan_over_time_streams(tmp_path):
    inputs = [port("h", FLOAT, [1, UNITS]), port("bin", FLOAT, [1, CHANNELS])]
    body = helper.make_graph(RNN_STEP, "body", inputs, STEP_OUTPUTS)
    axes = {"scan_input_axes": [1], "scan_output_axes": [1]}
    scan = node("Scan", ["h0", "x"], ["last", "y"], body=body, num_scan_inputs=1, **axes)
    path = saved(tmp_path, [scan], [("x", [1, None, CHANNELS])], **RNN_WEIGHTS)
    assert_same(imported(path, outputs=UNITS), counts(), plain_rnn(counts()))


def test_lists_of_tensors_are_followed_through_a_loop(tmp_path):
    """As TorchScript writes a loop over `x.unbind()` that appends to a list."""
    lists = [helper.make_tensor_sequence_value_info(n, FLOAT, None) for n in ("past", "longer")]
    steps = [
        node("SequenceAt", ["bins", "i"], ["bin"]),
        *RNN_STEP,
        node("SequenceInsert", ["past", "shown"], ["longer"]),
        node("Identity", ["go"], ["go2"]),
    ]
    inputs = [port("i", INT64, []), port("go", BOOL, []), port("h", FLOAT, None), lists[0]]
    body = helper.make_graph(
        steps, "body", inputs, [port("go2", BOOL, []), STEP_OUTPUTS[0], lists[1]]
    )
    nodes = [
        node("SplitToSequence", ["x"], ["bins"], axis=1, keepdims=0),
        node("SequenceLength", ["bins"], ["length"]),
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["length", "", "h0", "none"], ["last", "all"], body=body),
        node("ConcatFromSequence", ["all"], ["y"], axis=1, new_axis=1),
    ]
    path = saved(tmp_path, nodes, [("x", [1, None, CHANNELS])], **RNN_WEIGHTS)
    assert_same(imported(path, outputs=UNITS), counts(), plain_rnn(counts()))
