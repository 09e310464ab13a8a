"""Runs one program in every engine, and insists on one set of bits."""

import numpy as np
import onnx
import onnxruntime

from implantc.export import integer_onnx
from implantc.firmware_gen import link
from implantc.simulator.cores import load_image
from implantc.simulator.executors import Executor
from implantc.simulator.verification import run_verified
from implantc.targets.cores import CORTEX_M4
from tests.host import run_on_host, sources_of

ONNX_TYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32}


class OnnxStepper:
    """Feeds a one-step model's state back into it, starting from zeros."""

    def __init__(self, model):
        onnx.checker.check_model(model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
        ports = self.runtime.get_inputs()
        self.names = [port.name for port in ports]
        self.zeros = [np.zeros(port.shape, ONNX_TYPES[port.type]) for port in ports[1:]]

    def __call__(self, data, state):
        return self.runtime.run(None, dict(zip(self.names, [data, *state], strict=True)))


def run_onnx(model, inputs, *, resets=(), feedback=None, rewards=None):
    step, learn = OnnxStepper(model), feedback and OnnxStepper(feedback)
    state, outputs, resets = step.zeros, [], set(map(int, resets))
    for index, row in enumerate(inputs):
        output, *state = step(row[None], step.zeros if index in resets else state)
        outputs.append(output[0])
        if learn and rewards is not None and rewards[index] >= 0:
            state = learn(np.array([[rewards[index]]], np.int32), state)
    return np.array(outputs)


def assert_engines_agree(program, inputs, rewards=None, *, resets=(), core=CORTEX_M4):
    """Check onnxruntime, sanitized host C and the ELF against the executor; return its outputs."""
    inputs = np.ascontiguousarray(inputs, program.input.dtype)
    rewards = rewards if program.learns else None
    expected = Executor(program).decode(inputs, resets, rewards=rewards).outputs
    feedback = integer_onnx(program, {}, "feedback") if program.learns else None
    from_onnx = run_onnx(
        integer_onnx(program), inputs, resets=resets, feedback=feedback, rewards=rewards
    )
    np.testing.assert_array_equal(from_onnx, expected, "integer ONNX")
    sources = sources_of(program, core)
    from_host = run_on_host(sources, inputs, resets=resets, rewards=rewards)
    np.testing.assert_array_equal(from_host, expected, "host C")
    image = load_image(link(sources, core), core)
    run = run_verified(program, image, sources.name, inputs, resets, rewards)
    np.testing.assert_array_equal(run.outputs, expected, "machine code")
    return expected
