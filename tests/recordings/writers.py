"""Write recordings in each format, with that format's own library."""

from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd

from implantc.recordings import load_recording
from implantc.support.errors import InputError


def sample(bins=400, channels=8, seed=0):
    """Return counts in which every channel fires, and a smooth two-column velocity."""
    random = np.random.default_rng(seed)
    counts = random.poisson(0.4, (bins, channels)).astype(np.uint8)
    phase = np.arange(bins)[:, None] / [17, 29]
    return counts, np.sin(phase + seed).astype(np.float32)


def refusal(path, **options):
    """Return the message with which a file is refused."""
    try:
        recording = load_recording(path, **options)
    except InputError as error:
        assert "\n" not in str(error)
        return str(error)
    raise AssertionError(f"read as {recording}: {recording.notes}")


def spike_trains(counts, start, bin_s, place=0.5):
    """Return each channel's spike times, at the given fraction of their bins."""
    times = start + (np.arange(len(counts)) + place) * bin_s
    return [np.repeat(times, column) for column in counts.T]


def table(counts, velocity, **columns):
    neurons = {f"Neuron{i + 1}": column for i, column in enumerate(counts.T)}
    behavior = {"hand_vel_x": velocity[:, 0], "hand_vel_y": velocity[:, 1]}
    return pd.DataFrame({**neurons, **behavior, **columns})


def nwb(path, trains=(), series=None, unit_columns=None, trials=(), invalid=(), cache_spec=True):
    """`series` maps "module/name" or "acquisition/name" to the arguments of a TimeSeries."""
    import pynwb

    file = pynwb.NWBFile("synthetic", "test", datetime(2020, 1, 1, tzinfo=UTC))
    for name in sorted({*(unit_columns or ())} - {"id", "obs_intervals"}):
        file.add_unit_column(name, name)
    for index, train in enumerate(trains):
        extra = {name: values[index] for name, values in (unit_columns or {}).items()}
        file.add_unit(spike_times=train, **extra)
    for place, arguments in (series or {}).items():
        module, *containers, name = place.split("/")
        if module == "acquisition":
            add, held = file.add_acquisition, file.acquisition
        else:
            parent = file.processing.get(module) or file.create_processing_module(module, module)
            add, held = parent.add, parent.data_interfaces
        if "channel_conversion" in arguments:
            electrodes = _electrodes(file, len(arguments["channel_conversion"]))
            one = pynwb.ecephys.ElectricalSeries(name=name, electrodes=electrodes, **arguments)
        else:
            one = pynwb.TimeSeries(name=name, unit="a.u.", **arguments)
        if not containers:
            add(one)
        elif containers[0] in held:
            held[containers[0]].add_timeseries(one)
        else:
            add(pynwb.behavior.BehavioralTimeSeries(one, name=containers[0]))
    for name in sorted({name for trial in trials for name in trial} - {"start_time", "stop_time"}):
        file.add_trial_column(name, name)
    for trial in trials:
        file.add_trial(**trial)
    for start, stop in invalid:
        file.add_invalid_time_interval(start, stop)
    with pynwb.NWBHDF5IO(path, "w") as writer:
        writer.write(file, cache_spec=cache_spec)
    return path


def _electrodes(file, count):
    if file.electrodes is None:
        group = file.create_electrode_group("array", "array", "M1", file.create_device("array"))
        for _ in range(count):
            file.add_electrode(group=group, location="M1")
    return file.create_electrode_table_region(list(range(count)), "all")


def neurotask_nwb(path, frame, rate):
    modules = {
        "indices": ("animal", "datasetID", "session", "trial_id"),
        "events": ("Event", "result"),
    }
    series = {"spikes/spikes_counts": frame.filter(like="Neuron").to_numpy()}
    for name in frame.columns.drop(frame.filter(like="Neuron").columns):
        module = next((m for m, starts in modules.items() if name.startswith(starts)), "behavior")
        values = frame[name].to_numpy()
        series[f"{module}/{name}"] = values.astype("S") if values.dtype == object else values
    return nwb(path, series={name: {"data": data, "rate": rate} for name, data in series.items()})


def matlab_73(path, variables, compression=None):
    """Write arrays, text, dicts as structs and object arrays as cells, as MATLAB's -v7.3 does."""

    def put(group, name, value):
        if isinstance(value, dict):
            struct = group.create_group(name)
            for field, content in value.items():
                put(struct, field, content)
            return struct
        if isinstance(value, str):
            data, kind = np.frombuffer(value.encode("utf-16-le"), np.uint16)[None], "char"
        elif (value := np.asarray(value)).dtype == object:
            cells = [put(store, str(next(numbers)), cell).ref for cell in value.flat]
            data, kind = np.array(cells, h5py.ref_dtype).reshape(value.shape), "cell"
        else:
            data, kind = value if value.ndim > 1 else value.reshape(-1, 1), "double"
        packing = compression if kind == "double" and data.size else None
        stored = data.T if data.size else np.zeros(2, np.uint64)
        dataset = group.create_dataset(name, data=stored, compression=packing)
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        if not data.size:
            dataset.attrs["MATLAB_empty"] = np.uint8(1)
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        store, numbers = file.create_group("#refs#"), iter(range(10**9))
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def cells(values, shape=None):
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return array.reshape(shape or (-1, 1))


def sabes(path, seconds, channels, units, seed=0, start=88.484, rate_hz=4.0, first_move=None):
    """Write synthetic data in the O'Doherty/Sabes layout, with empty cells and spikes on edges."""
    random = np.random.default_rng(seed)
    t = start + 0.004 * np.arange(round(seconds * 250))
    edges = np.arange(t[0] - 0.004, t[-1], 0.004)

    def train():
        if random.random() < 0.3:
            return np.zeros(0)
        spread = random.uniform(t[0] - 0.5, t[-1] + 0.5, random.poisson(rate_hz * seconds))
        on_edges = np.r_[random.choice(edges, 4), random.choice(t, 4), edges[[0, -1]]]
        near = [np.nextafter(on_edges[:2], 0), np.nextafter(on_edges[2:4], np.inf)]
        return np.sort(np.concatenate([spread, on_edges[random.random(10) < 0.5], *near]))

    moves = random.random(len(t)) < 1 / 250
    moves[:2] = False, first_move
    targets = random.uniform(-60, 60, (moves.sum() + 1, 2))[np.cumsum(moves)]
    cursor = np.cumsum(random.normal(0, 0.3, (len(t), 2)), axis=0)
    variables = {
        "t": t,
        "cursor_pos": cursor,
        "target_pos": targets,
        "finger_pos": np.c_[cursor[:, 0] ** 2, -cursor / 10],
        "chan_names": cells([f"M1 {channel + 1:03}" for channel in range(channels)]),
        "spikes": cells([train() for _ in range(channels * units)], (channels, units)),
        "wf": cells([np.ones((2, 48))] * 4, (2, 2)),
    }
    return matlab_73(path, variables, compression="gzip" if seconds > 100 else None)


def structs(**fields):
    """Return a 1 x n struct array, given each field's n values."""
    columns = {name: list(values) for name, values in fields.items()}
    array = np.empty((1, len(next(iter(columns.values())))), [(name, object) for name in columns])
    for name, values in columns.items():
        array[name] = cells(values, (1, -1))
    return array


def matlab(path, variables, version):
    """Write with mat-io, which knows MATLAB's objects and the struct arrays of version 7.3."""
    import matio

    def converted(value):
        if isinstance(value, dict):
            value = structs(**{name: [content] for name, content in value.items()})
        if isinstance(value, pd.DataFrame):
            return value
        value = np.array([value]) if isinstance(value, str) else np.asarray(value)
        if value.dtype.names:
            value = value.copy()
            for name in value.dtype.names:
                value[name] = converted(value[name])
        elif value.dtype == object:
            value = cells([converted(cell) for cell in value.flat], value.shape)
        return value if value.ndim > 1 or value.dtype.kind == "U" else value.reshape(-1, 1)

    matio.save_to_mat(path, {name: converted(v) for name, v in variables.items()}, version=version)
    return path


def kilosort(folder, samples, clusters):
    folder.mkdir()
    order = np.argsort(samples, kind="stable")
    np.save(folder / "spike_times.npy", samples[order, None])
    np.save(folder / "spike_clusters.npy", clusters[order].astype(np.int32))
    np.save(folder / "spike_positions.npy", np.ones((len(samples), 2)))
    (folder / "params.py").write_text("dat_path = 'raw.bin'\nsample_rate = 30000.\noffset = 0\n")
    return folder
