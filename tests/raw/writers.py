"""Write the same samples as each amplifier would, from the formats' published layouts."""

import json
import struct

import edfio
import numpy as np

RATE, BIN_MS, BIN = 10_000, 20, 200


def sample(bins=64, channels=5, seed=0):
    """int16 noise whose size follows a slow force, and that force at the same rate."""
    force = np.rint(1000 * np.sin(np.arange(bins * BIN) / 900)).astype(np.int16)
    noise = np.random.default_rng(seed).normal(0, 1, (len(force), channels))
    return np.rint(noise * (200 + force[:, None] / 8)).astype(np.int16), force


def blackrock(path, samples, force, starts=(0,), precision_clock=False, ids=None):
    """`starts` are the times of equal stretches, in samples."""
    ids = [*(ids or range(1, samples.shape[1] + 1)), 129]
    values = np.column_stack([samples, force]).astype("<i2")
    name, version, ticks = (b"BRSMPGRP", 3, 10**9) if precision_clock else (b"NEURALCD", 2, 30_000)
    with path.open("wb") as file:
        size, minor = 314 + 66 * len(ids), 0 if precision_clock else 3
        file.write(struct.pack("<8sBBI272xII", name, version, minor, size, 30_000 // RATE, ticks))
        file.write(struct.pack("<16xI", len(ids)))
        for number in ids:
            label, reach, unit = (
                (f"elec{number}", 8191, b"uV") if number < 129 else ("load", 5000, b"mV")
            )
            ranges = (-32764, 32764, -reach, reach)
            file.write(
                struct.pack("<2sH16s2x4h16s20x", b"CC", number, label.encode(), *ranges, unit)
            )
        for start, part in zip(starts, np.split(values, len(starts)), strict=True):
            if precision_clock:
                layout = [
                    ("flag", "u1"),
                    ("time", "<u8"),
                    ("count", "<u4"),
                    ("row", "<i2", len(ids)),
                ]
                packets = np.ones(len(part), layout)
                packets["time"], packets["row"] = (
                    (start + np.arange(len(part))) * (ticks // RATE),
                    part,
                )
                file.write(packets.tobytes())
            else:
                file.write(
                    struct.pack("<BII", 1, start * ticks // RATE, len(part)) + part.tobytes()
                )
    return path, 5000 / 32764, 0


def _text(words):
    return struct.pack("<I", 2 * len(words)) + words.encode("utf-16-le")


def intan(path, samples, force, stamps=None):
    """One file, or info.rhd beside a file for each kind of signal. The force is on ADC 0."""
    channels = [(f"A-{index:03}", 0) for index in range(samples.shape[1])]
    channels += [("A-AUX1", 1), ("ANALOG-IN-00", 3)]
    header = struct.pack("<Ihhfh6fh2f", 0xC6912702, 3, 0, RATE, 0, *[1.0] * 6, 0, 1.0, 1.0)
    header += _text("") * 3 + struct.pack("<hh", 0, 0) + _text("n/a") + struct.pack("<h", 1)
    header += _text("Port A") + _text("A") + struct.pack("<3h", 1, len(channels), samples.shape[1])
    for order, (name, kind) in enumerate(channels):
        header += _text(name) * 2 + struct.pack("<10h2f", order, order, kind, 1, *[0] * 6, 0.0, 0.0)
    stamps = (np.arange(len(samples)) if stamps is None else stamps).astype("<i4")
    analog, aux = (force.astype(int) + 32768).astype("<u2"), np.zeros(len(force), "<u2")
    if path.name == "info.rhd":
        files = {"time": stamps, "amplifier": samples, "auxiliary": aux, "analogin": analog}
        for name, values in files.items():
            values.tofile(path.with_name(f"{name}.dat"))
    else:
        for rows in np.arange(len(samples)).reshape(-1, 128):
            shifted = (samples[rows].T.astype(int) + 32768).astype("<u2")
            header += b"".join(x.tobytes() for x in (stamps[rows], shifted, aux[:32], analog[rows]))
    path.write_bytes(header)
    return path, 0.000050354, 32768 * 0.000050354


def open_ephys(folder, samples, force, first_sample=0):
    recording = folder / "Record Node 101/experiment1/recording1"
    stream = recording / "continuous/Board-100.Rhythm"
    stream.mkdir(parents=True)
    np.column_stack([samples, force]).tofile(stream / "continuous.dat")
    np.save(stream / "sample_numbers.npy", first_sample + np.arange(len(samples)))
    channels = [(f"CH{index + 1}", "uV", 0.195) for index in range(samples.shape[1])]
    listed = [
        {"channel_name": name, "units": unit, "bit_volts": step}
        for name, unit, step in [*channels, ("ADC1", "V", 0.001)]
    ]
    described = {"folder_name": f"{stream.name}/", "sample_rate": RATE, "channels": listed}
    structure = {"continuous": [described], "events": [], "spikes": []}
    (recording / "structure.oebin").write_text(json.dumps(structure))
    return folder, 0.001, 0


def legacy_open_ephys(folder, samples, force):
    """A file for each channel, in records of 1,024 big-endian samples."""
    folder.mkdir()
    lines = {f"CH{index + 1}": line for index, line in enumerate(samples.T)} | {"ADC1": force}
    fields = {"version": 0.4, "date_created": "'1-Jan-2020 120000'", "sampleRate": RATE}
    for name, line in lines.items():
        own = fields | {"channel": f"'{name}'", "bitVolts": 0.5}
        header = "".join(f"header.{key} = {value};\n" for key, value in own.items())
        records = (
            struct.pack("<qHH", 1024 * index, 1024, 0) + record.astype(">i2").tobytes() + bytes(10)
            for index, record in enumerate(line.reshape(-1, 1024))
        )
        (folder / f"100_{name}.continuous").write_bytes(
            header.encode().ljust(1024) + b"".join(records)
        )
    return folder, 0.5, 0


def brainvision(path, samples, force, orientation="MULTIPLEXED"):
    values = np.column_stack([samples, force])
    (values if orientation == "MULTIPLEXED" else values.T).tofile(path.with_suffix(".eeg"))
    channels = [f"E{index},,0.5,µV" for index in range(samples.shape[1])] + ["Load,,2,N"]
    lines = [
        "[Common Infos]",
        f"DataFile={path.stem}.eeg\nMarkerFile={path.stem}.vmrk\nDataFormat=BINARY",
        f"DataOrientation={orientation}\nNumberOfChannels={len(channels)}",
        f"DataPoints={len(values)}",
        f"SamplingInterval={1e6 / RATE}\n[Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]",
        *(f"Ch{index + 1}={text}" for index, text in enumerate(channels)),
    ]
    path.write_text("\n".join(lines), encoding="utf-8")
    path.with_suffix(".vmrk").write_text("[Marker Infos]\n")
    return path, 2, 0


def edf(path, samples, force):
    def signal(values, label, unit):
        return edfio.EdfSignal(
            values.astype(float),
            RATE,
            label=label,
            physical_dimension=unit,
            physical_range=(-32768, 32767),
        )

    signals = [signal(line, f"E{index}", "uV") for index, line in enumerate(samples.T)]
    signals += [signal(force, "Load", "N"), signal(force * 0, "Status", "")]
    edfio.Edf(signals, data_record_duration=0.04, annotations=()).write(path)
    return path, 1, 0
