"""Time tinyRSNN's training with the fused time loop, beside the same network in snntorch.

    python benchmarks/rsnn_training.py indy_20160927_04.mat --behavior stateXt

Both go through the same training loop, on the same batches, and give the same gradients. The
snntorch version already has its input and readout products outside the time loop.
"""

import argparse
import time

import snntorch
import torch
from snntorch import surrogate

from implantc import train
from implantc.decoders.base import Task
from implantc.decoders.layers import dropout
from implantc.decoders.spiking.hidden_layer import DROPOUT
from implantc.decoders.spiking.rsnn import FIRST_OUTPUT, TinyRsnn
from implantc.decoders.trainer import Trainer
from implantc.recordings import load_recording, synthetic_reaching
from implantc.training import seeded


class SnntorchRsnn(TinyRsnn):
    """The published equations, one bin at a time, with snntorch's neurons and autograd."""

    def __init__(self, task, **settings):
        super().__init__(task, **settings)
        fire = surrogate.fast_sigmoid(slope=20)
        self.lif = snntorch.Leaky(beta=0.5, spike_grad=fire, reset_mechanism="zero")
        self.integrator = snntorch.Leaky(beta=0.5, reset_mechanism="none")

    def hidden_spikes(self, inputs):
        self.lif.beta, synapse, _, _ = self.decays()
        gain, drives = 1 - self.lif.beta, self.drive(inputs)
        arriving = current = membrane = spikes = torch.zeros_like(drives[:, 0])
        history = []
        for drive in drives.unbind(1):
            drive = drive + self.recurrent(spikes)
            if self.pipelined:
                history.append(spikes)
                spikes, membrane = self.lif(gain * current * (membrane <= 1), membrane)
                current, arriving = synapse * current + arriving, drive
            else:
                current = synapse * current + drive
                spikes, membrane = self.lif(gain * current, membrane)
            spikes = dropout(spikes.to(drive.dtype), DROPOUT, self.training)
            if not self.pipelined:
                history.append(spikes)
        return torch.stack(history, dim=1)

    def read_out(self, spikes):
        _, _, self.integrator.beta, synapse = self.decays()
        gain, drives = 1 - self.integrator.beta, self.readout(spikes)
        arriving = current = torch.zeros_like(drives[:, 0])
        membrane, outputs = current + FIRST_OUTPUT, []
        for drive in drives.unbind(1):
            if self.pipelined:
                _, membrane = self.integrator(gain * current, membrane)
                current, arriving = synapse * current + arriving, drive
            else:
                current = synapse * current + drive
                _, membrane = self.integrator(gain * current, membrane)
            outputs.append(membrane)
        return self.output_scaling(torch.stack(outputs, dim=1))


def seconds_for(kind, recording, batches):
    """CPU seconds of that many batches. Validation is one window, so as to time training alone."""
    part = recording.split().train
    with seeded(0):
        decoder = kind(Task.of(part))
        decoder.initialise([part])
        length = batches / decoder.recipe().batches
        trainer = Trainer([part], [part.part(0, 2)], 0, torch.device("cpu"), kind.__name__, length)
        start = time.process_time()
        decoder.learn(trainer)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", nargs="?", help="default: the synthetic 4 ms recording")
    parser.add_argument("--behavior")
    parser.add_argument("--bin-ms", type=float)
    parser.add_argument("--batches", type=int, default=100)
    options = parser.parse_args()
    recording = synthetic_reaching()
    if options.recording:
        recording = load_recording(
            options.recording, behavior=options.behavior, bin_ms=options.bin_ms
        )
    seconds = {}
    for name, kind in {"fused": TinyRsnn, "snntorch": SnntorchRsnn}.items():
        seconds_for(kind, recording, 1)  # loads the compiled kernels
        seconds[name] = seconds_for(kind, recording, options.batches)
        print(f"{name:9} {1000 * seconds[name] / options.batches:6.1f} ms a batch")
    print(f"The fused loop is {seconds['snntorch'] / seconds['fused']:.1f} times as fast.")
    start = time.process_time()
    train(recording, "tiny-rsnn")
    print(f"The whole recipe, pruning included, takes {time.process_time() - start:.0f} s of CPU.")


if __name__ == "__main__":
    main()
