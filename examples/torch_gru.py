"""Train a GRU with a plain torch script, and compile it to firmware.

    python examples/torch_gru.py out/gru

The recording is synthetic. For your own, use implantc.load_recording("day1.nwb").
"""

import sys

import torch
from torch import nn

import implantc
from implantc.recordings import rebin, synthetic_reaching

MODEL_BIN_MS = 20
WINDOW_BINS = 50


class Decoder(nn.Module):
    def __init__(self, channels: int = 96, units: int = 32) -> None:
        super().__init__()
        self.gru = nn.GRU(channels, units, batch_first=True)
        self.dropout = nn.Dropout(0.2)
        self.readout = nn.Linear(units, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden, _ = self.gru(x)
        return self.readout(self.dropout(hidden))


def train(model: Decoder, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0.1)
    for _ in range(150):
        windows = torch.randint(len(inputs) - WINDOW_BINS, (32, 1)) + torch.arange(WINDOW_BINS)
        loss = nn.functional.mse_loss(model(inputs[windows]), labels[windows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main(folder: str) -> None:
    torch.manual_seed(0)
    recording = synthetic_reaching(seconds=120)  # 96 channels in 4 ms bins
    wide = rebin(recording.split().train, MODEL_BIN_MS)
    counts, velocity = torch.tensor(wide.inputs).float(), torch.tensor(wide.labels)
    input_std, input_mean = torch.std_mean(counts, dim=0)
    output_std, output_mean = torch.std_mean(velocity, dim=0)

    model = Decoder()
    train(model, (counts - input_mean) / input_std, (velocity - output_mean) / output_std)

    # The firmware takes raw 4 ms counts and gives cm/s, so it is told what the script did.
    build = implantc.compile(
        model,
        recording,
        model_bin_ms=MODEL_BIN_MS,
        input_mean=input_mean,
        input_std=input_std,
        output_mean=output_mean,
        output_std=output_std,
    )
    build.save(folder)
    build.report.print()


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "out/gru")
