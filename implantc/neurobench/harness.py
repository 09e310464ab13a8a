"""A build as a NeuroBenchModel, so that the harness's own metrics can measure it.

The harness finds its figures through hooks on torch layers. So each connection of the pruned model
gets a torch layer with its weights, which is shown the inputs that the connection really had.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from neurobench.models import NeuroBenchModel
from torch import Tensor, nn

from implantc.ir.model import Model
from implantc.ir.quantized import Quantized
from implantc.report.figures.connections import (
    Connection,
    GruConnection,
    LstmConnection,
    RecurrentCell,
)
from implantc.report.figures.footprint import integer_tensors
from implantc.report.figures.operations import Probe
from implantc.simulator.executors import Executor
from implantc.support.errors import InputError

CELLS: dict[type, Callable[..., nn.Module]] = {
    GruConnection: nn.GRUCell,
    LstmConnection: nn.LSTMCell,
}


class Observed(nn.Module):
    """The layers that the harness hooks, and as buffers the integers that the build holds."""

    def __init__(self, connections: list[Connection], integers: list[np.ndarray]) -> None:
        super().__init__()
        distinct = {connection.identity: connection for connection in connections}
        self.layer_of = {identity: _torch_layer(each) for identity, each in distinct.items()}
        self.layers = nn.ModuleList(self.layer_of.values())
        self.activation = nn.ReLU()  # every counted activation is at least 0, so passes unchanged
        for index, array in enumerate(integers):
            self.register_buffer(f"integers_{index}", torch.from_numpy(array))

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """The float copies are only there to be counted on, so they have no footprint."""
        return iter(())


def _torch_layer(connection: Connection) -> nn.Module:
    layer: nn.Module
    if isinstance(connection, RecurrentCell):
        kind = CELLS.get(type(connection), nn.RNNCell)
        layer = kind(connection.weights[0].shape[1], connection.units, device="meta")
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        arrays = dict(zip(names, (*connection.weights, *connection.biases), strict=True))
    else:
        arrays = {"weight": np.hstack(connection.weights)}
        rows, columns = arrays["weight"].shape
        layer = nn.Linear(columns, rows, bias=False, device="meta")
    layer.load_state_dict({name: _tensor(array) for name, array in arrays.items()}, assign=True)
    return layer


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


class HarnessModel(NeuroBenchModel):
    """A batch is consecutive bins, and state carries on from one batch to the next."""

    def __init__(self, model: Model | None, quantized: Quantized) -> None:
        super().__init__()
        if model is None or quantized.pruned is None:
            raise InputError(
                "The harness gives no rewards, so it cannot run a decoder that learns."
            )
        self._quantized, self._lag_bins = quantized, model.lag_bins
        self._executor = Executor(quantized.program)
        self._probe = Probe(quantized.pruned, model.graph)
        self._net = Observed(self._probe.connections, integer_tensors(quantized.program))
        self.reset()

    def reset(self) -> None:
        """Start a new recording."""
        self._executor.reset()
        self._probe.engine.reset()
        self._bins = 0
        self._forecasts = np.zeros((max(-self._lag_bins, 0), len(self._quantized.outputs.scale)))

    def __net__(self) -> nn.Module:
        return self._net

    def __call__(self, batch: Tensor) -> Tensor:
        port = self._quantized.program.input
        if batch.shape[1:] not in ((port.size,), (1, port.size)):
            raise InputError(
                f"This build takes consecutive bins as [bins, 1, {port.size}], not "
                f"{list(batch.shape)}. Load the data with num_steps=1 and shuffle=False."
            )
        values = batch.detach().cpu().numpy().reshape(len(batch), port.size)
        integers = self._quantized.inputs.to_integers(values, port)
        if self.connection_hooks or self.activation_hooks:
            self._show_hooks(values)
        self._bins += len(values)
        return _tensor(self._aligned(self._decode(integers))).to(batch.device)

    def _decode(self, integers: np.ndarray) -> np.ndarray:
        return self._quantized.outputs.to_real(self._executor.run(integers).outputs)

    def _aligned(self, outputs: np.ndarray) -> np.ndarray:
        """Move each output to the bin that it describes, which is what the harness scores."""
        if self._lag_bins <= 0:
            outputs, self._forecasts = np.split(
                np.vstack([self._forecasts, outputs]), [len(outputs)]
            )
            return outputs
        # A decoder that looks ahead sees silence past the end of the batch.
        state, port = self._executor.state, self._quantized.program.input
        tail = self._decode(np.zeros((self._lag_bins, port.size), port.dtype))
        self._executor.state = state
        return np.vstack([outputs, tail])[self._lag_bins :]

    @torch.no_grad()
    def _show_hooks(self, values: np.ndarray) -> None:
        probe, device = self._probe, next(self._net.buffers()).device
        trace = probe.engine.run(values, probe.names)
        elapsed = self._bins + 1 + np.arange(len(values))
        for connection, sources in zip(probe.connections, probe.calls(trace, elapsed), strict=True):
            layer, binary = self._net.layer_of[connection.identity], connection.accumulates(sources)
            # The harness sorts a whole call into ACs or MACs, so the two kinds go separately.
            for rows in filter(np.any, (binary, ~binary)):
                first, *rest = (_tensor(source[rows]).to(device) for source in sources)
                if isinstance(connection, RecurrentCell):
                    layer(first, tuple(rest) if len(rest) > 1 else rest[0])
                else:
                    layer(torch.hstack([first, *rest]))
        for activations in probe.activations(trace, elapsed):
            self._net.activation(_tensor(activations))
