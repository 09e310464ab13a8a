"""Train a spiking network with a plain snntorch script, and compile it to firmware.

    python examples/snntorch_network.py out/snn

The recording is synthetic. For your own, use implantc.load_recording("day1.nwb").
"""

import sys

import snntorch as snn
import torch
from snntorch import surrogate
from torch import nn

import implantc
from implantc.recordings import synthetic_reaching

WINDOW_BINS = 60
WARM_UP_BINS = 20  # left out of the loss, while the membranes charge


class Network(nn.Module):
    """Takes [bins, batch, channels]. The velocity is the membrane of neurons with no reset."""

    def __init__(self, channels: int = 96, neurons: int = 48) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, neurons)
        self.lif = snn.Leaky(
            torch.full([neurons], 0.9), learn_beta=True, spike_grad=surrogate.fast_sigmoid(5)
        )
        self.readout = nn.Linear(neurons, 2, bias=False)
        self.integrator = snn.Leaky(0.9, reset_mechanism="none")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        membrane, velocity = self.lif.reset_mem(), self.integrator.reset_mem()
        outputs = []
        for current in self.hidden(x):
            spikes, membrane = self.lif(current, membrane)
            _, velocity = self.integrator(self.readout(spikes), velocity)
            outputs.append(velocity)
        return torch.stack(outputs)


def train(model: Network, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        windows = (
            torch.randint(len(inputs) - WINDOW_BINS, [64]) + torch.arange(WINDOW_BINS)[:, None]
        )
        loss = (model(inputs[windows]) - labels[windows])[WARM_UP_BINS:].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def main(folder: str) -> None:
    torch.manual_seed(0)
    recording = synthetic_reaching(seconds=120)  # 96 channels in 4 ms bins
    part = recording.split().train
    counts, velocity = torch.tensor(part.inputs).float(), torch.tensor(part.labels)
    output_std = velocity.std(dim=0)

    model = Network()
    train(model, counts, velocity / output_std)

    build = implantc.compile(model, recording, output_std=output_std)
    build.save(folder)
    build.report.print()


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "out/snn")
