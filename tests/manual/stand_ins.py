"""Small synthetic files, under the names that the manual gives to a user's own."""

import runpy

import numpy as np
import scipy.io
import torch

import implantc
from implantc.export import float_onnx
from tests.recordings import writers

BIN_MS, DAY_BINS = 20, 2000
MODEL_PY = """
import snntorch
from torch import nn


class Net(nn.Module):
    def __init__(self, channels, units, outputs):
        super().__init__()
        self.encoder = nn.Linear(channels, units)
        self.neurons = snntorch.Leaky(beta=0.8, init_hidden=True)
        self.readout = nn.Linear(units, outputs)

    def forward(self, counts):
        return self.readout(self.neurons(self.encoder(counts)))
"""


def write_all(folder):
    days = implantc.synthetic_reaching(seconds=4 * DAY_BINS * BIN_MS / 1000, bin_ms=BIN_MS)
    for number in range(4):
        day = days.part(number * DAY_BINS, (number + 1) * DAY_BINS)
        _write_day(folder / f"day{number + 1}", day)
    arrays = {"spikes": day.inputs, "vel": day.labels, "pos": day.labels.cumsum(axis=0)}
    scipy.io.savemat(folder / "s1_data.mat", arrays)
    np.savez(folder / "counts.npz", counts=day.inputs)
    _write_colleagues_model(folder, days.part(0, DAY_BINS))
    first = implantc.load_recording(folder / "day1.nwb")
    implantc.compile(implantc.train(first, "gru", effort=0.05), first).save(folder / "out")


def _write_day(stem, day):
    arrays = {"spikes": day.inputs, "handVel": day.labels, "bin_ms": BIN_MS}
    scipy.io.savemat(stem.with_suffix(".mat"), arrays)
    series = {"behavior/hand_vel": {"data": day.labels, "rate": 1000 / BIN_MS}}
    trials = [{"start_time": float(start), "stop_time": start + 1.0} for start in range(40)]
    trains = writers.spike_trains(day.inputs, 0, BIN_MS / 1000)
    writers.nwb(stem.with_suffix(".nwb"), trains, series, trials=trials, cache_spec=False)


def _write_colleagues_model(folder, day):
    """A spiking network with a least-squares readout, in each form that the manual imports."""
    (folder / "model.py").write_text(MODEL_PY)
    torch.manual_seed(0)
    net = runpy.run_path(folder / "model.py")["Net"](96, 48, 2).requires_grad_(False)
    tuning = np.linalg.lstsq(day.labels, day.inputs - day.inputs.mean(axis=0))[0]
    net.encoder.weight[:] = torch.randn(48, 2) @ torch.tensor(tuning / tuning.std() / 10).float()
    counts = torch.tensor(day.inputs).float()
    spikes = torch.cat([net.neurons(net.encoder(row[None])) for row in counts])
    net.readout.weight[:] = torch.tensor(np.linalg.lstsq(spikes, day.labels, rcond=0.1)[0].T)
    net.readout.bias[:] = 0
    torch.save(net.state_dict(), folder / "net.pt")
    code = f"{folder}/model.py:Net(96, 48, 2)"
    model = implantc.import_model(folder / "net.pt", day, module=code)
    (folder / "net.onnx").write_bytes(float_onnx(model.graph, {}).SerializeToString())
    implantc.export_nir(model, folder / "net.nir", dt_ms=0.1)
