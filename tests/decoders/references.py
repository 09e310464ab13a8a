"""The published decoders, written plainly from their equations, on their checkpoints' own keys.

Each takes a state dict and [bins, channels] counts at 4 ms, and gives [bins, 2] outputs.
"""

from itertools import pairwise

import numpy as np
import snntorch
import torch
from torch.nn import functional


def windows(inputs, blocks, length, skipped):
    """For each bin, [blocks, channels] sums, oldest first, with silence before the start."""
    span = blocks * length + skipped
    history = torch.cat([inputs.new_zeros(span - 1, inputs.shape[1]), inputs])
    for time in range(len(inputs)):
        yield history[time : time + blocks * length].view(blocks, length, -1).sum(1)


def dense(state, layer, values):
    return values @ state[f"{layer}.weight"].T + state[f"{layer}.bias"]


def batch_norm(state, layer, values):
    mean, variance = state[f"{layer}.running_mean"], state[f"{layer}.running_var"]
    normal = (values - mean) / (variance + 1e-5).sqrt()
    return normal * state[f"{layer}.weight"] + state[f"{layer}.bias"]


def layer_norm(state, layer, values):
    normal = (values - values.mean()) / (values.var(correction=0) + 1e-5).sqrt()
    return normal * state[f"{layer}.weight"] + state[f"{layer}.bias"]


def gru(state, layer, values, hidden):
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return torch.gru_cell(values[None], hidden[None], *(state[f"{layer}.{n}"] for n in names))[0]


def _ann(state, features):
    first = batch_norm(state, "batchnorm1", dense(state, "fc1", torch.stack(features)).relu())
    return dense(state, "fc3", batch_norm(state, "batchnorm2", dense(state, "fc2", first).relu()))


def ann2d(state, inputs):
    return _ann(state, [sums[0] for sums in windows(inputs, 1, 50, 0)])


def ann3d(state, inputs):
    return _ann(state, [sums.T.flatten() for sums in windows(inputs, 7, 7, 1)])


def snn2(state, inputs):
    u, spikes, y, outputs = torch.zeros(50), torch.zeros(50), torch.zeros(2), []
    for x in inputs:
        u = (1 - spikes) * (state["lif1.beta"] * u.double() + state["fc1.weight"] @ x)
        spikes = (u > 1).double()
        y = state["lif_out.beta"] * y.double() + state["fc_out.weight"] @ spikes
        outputs.append(y)
    return torch.stack(outputs)


def snn3(state, inputs):
    blocks = torch.stack([layer_norm(state, "norm_layer", s) for s in windows(inputs, 7, 7, 1)])
    layers = [
        snntorch.Leaky(state[f"lif{n}.beta"], state[f"lif{n}.threshold"], reset_mechanism=reset)
        for n, reset in ((1, "subtract"), (2, "subtract"), (3, "none"))
    ]
    for values in blocks.unbind(1):
        for number, layer in enumerate(layers, 1):
            values, membrane = layer(dense(state, f"fc{number}", values.double()))
    return membrane * torch.cat([state["v_x"], state["v_y"]])


def rsnn(state, inputs, heads_ms=((50, 10),)):
    def decay(key, milliseconds):
        return np.exp(-4 / (milliseconds * np.logaddexp(0, state[key].numpy())))

    w_in, w_rec = state["con1.op.weight"].numpy(), state["con2.op.weight"].numpy()
    a, b = decay("group2.syn_param", 10), decay("group2.mem_param", 20)
    p = i = u = np.zeros(len(w_in))
    spikes = []
    for x in inputs.numpy():
        s = 1.0 * (u > 1)
        i, u, p = a * i + p, (b * u + (1 - b) * i) * (1 - s), w_in @ x + w_rec @ s
        spikes.append(s)
    outputs = np.zeros((len(inputs), 2))
    for head, (membrane_ms, synapse_ms) in enumerate(heads_ms, 3):
        a = decay(f"group{head}.syn_param_readout", synapse_ms)
        b = decay(f"group{head}.mem_param_readout", membrane_ms)
        q, j, y = 0, 0, -0.01
        for time, s in enumerate(spikes):
            j, y, q = a * j + q, b * y + (1 - b) * j, state[f"con{head}.op.weight"].numpy() @ s
            outputs[time] += y / len(heads_ms)
    return torch.tensor(outputs)


def aegru(state, inputs):
    outputs = []
    for sums in windows(inputs, 5, 20, 0):
        encoded = dense(state, "encoder.fc1_mu", functional.softplus(sums).log())
        hidden = sums.new_zeros(32)
        for mu in batch_norm(state, "encoder.bn_mu", encoded):
            hidden = layer_norm(state, "lns.0", gru(state, "gru_cells.0", mu, hidden))
        outputs.append(dense(state, "fc.fc_layer", hidden))
    return torch.stack(outputs)


def gru_t2(state, inputs):
    """On a whole block, as published: it is not causal, and row t describes bin t."""
    values = inputs.T[None]
    for layer, padding in (("net.conv.0", 3), ("net.conv.1", 1)):
        weight, bias = state[f"{layer}.weight"], state[f"{layer}.bias"]
        values = functional.max_pool1d(functional.conv1d(values, weight, bias, padding=padding), 2)
    hidden, keypoints = inputs.new_zeros(20), []
    for features in values[0].T:
        hidden = gru(state, "net.grus.0", features, hidden)
        normal = layer_norm(state, "net.lynm.0", hidden)
        keypoints.append(torch.cat([dense(state, f"net.fc.{axis}", normal) for axis in "xy"]))
    pairs = pairwise(keypoints)
    return torch.stack([old + m * (new - old) / 4 for old, new in pairs for m in (1, 2, 3, 4)])
