"""Compile neural decoders to fixed-point firmware and simulate them against an implant's budget.

    recording = implantc.load_recording("day1.nwb")
    model = implantc.train(recording, "gru")
    build = implantc.compile(model, recording, target="stm32l476")
    report = build.simulate(recording)
    build.save("out")

Each name is imported on first use, so that a job loads only the libraries that it needs.
"""

from implantc.lazy import lazy_exports

_HOMES = {
    "InputError": "errors",
    "InternalError": "errors",
    "Recording": "recordings",
    "load_recording": "recordings",
    "inspect": "recordings",
    "from_arrays": "recordings",
    "synthetic_reaching": "recordings",
    "download": "recordings",
    "Model": "ir.model",
    "load_model": "ir.model",
    "import_model": "importers",
    "train": "pipeline",
    "compile": "pipeline",
    "export_nir": "pipeline",
    "run_benchmark": "neurobench.primate_reaching",
    "recalibrate": "recalibration",
    "sweep": "sweeps.sweeping",
    "compare": "sweeps.comparing",
    "load_frontier": "sweeps.frontier",
    "learn": "learning",
    "izhikevich": "learning",
    "close_loop": "learning.loop",
    "cursor_recording": "learning.loop",
    "forecast": "forecasting",
    "load_forecaster": "forecasting",
    "Build": "builds",
    "load_build": "builds",
    "Report": "report",
    "profile": "simulator.cores.profiling",
}


__getattr__ = lazy_exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return list(_HOMES)
