"""The three benchmark workloads, compiled as far as their integer programs."""

import functools
from pathlib import Path

import numpy as np

from implantc.importers import import_model
from implantc.optimize import Objective
from implantc.quantize import Quantization
from implantc.recordings import load_recording
from implantc.stages import quantize

WORKLOADS = Path(__file__).resolve().parents[1] / "benchmarks" / "workloads"
NAMES = ("mlp", "gru", "lif")


@functools.cache
def calibration():
    return load_recording(WORKLOADS / "calibration.npy", bin_ms=4)


def workload_inputs():
    return np.load(WORKLOADS / "inputs.npy")


@functools.cache
def workload_model(name):
    return import_model(WORKLOADS / f"{name}.onnx", calibration())


@functools.cache
def workload_quantized(name, optimize="speed"):
    train, validation, _ = calibration().split()
    return quantize(workload_model(name), train, validation, Quantization(goal=Objective(optimize)))


def workload_program(name, optimize="speed"):
    return workload_quantized(name, optimize).program
