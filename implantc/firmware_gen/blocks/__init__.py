"""Writes the instructions over blocks of samples: filters and their measures, and block sums."""

from collections.abc import Callable

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.blocks.kernel import ScanKernel, is_run
from implantc.firmware_gen.blocks.portable import scan_in_c, weighted_sum
from implantc.firmware_gen.c_file import CFile
from implantc.ir import program as ir

# Gives the kernel's twin in assembly, if the instruction set has one.
ScanEmitter = Callable[[ScanKernel], list[str] | None]
MOST_UNROLLED, UNROLLED_PAIRS = 16, 10  # more would make a compiler load ahead, and spill


def write_scan(file: CFile, scan: ir.Scan, emit: ScanEmitter) -> list[str]:
    columns, (block, reference, levels) = file.program.constants[scan.indices], scan.sources
    names = {"out": scan.output, "memory": scan.state, "block": block}
    names |= {"levels": levels, "reference": reference}
    names["columns"] = None if is_run(columns) else scan.indices
    places = {role: file.place(name) for role, name in names.items() if isinstance(name, str)}
    if is_run(columns):
        places["block"] = places["block"].moved(int(columns[0]))
    kernel = ScanKernel(
        scan,
        rows=file.interval(block).size // scan.width,
        channels=len(columns),
        types={role: place.dtype for role, place in places.items()},
        mean_magnitude=file.program.means.get(str(block)),
        tuning=file.tuning,
    )
    parameters = [
        f"{'' if role in ('out', 'memory') else 'const '}{text.c_type(dtype)} *{role}"
        for role, dtype in kernel.types.items()
    ]
    symbol = file.kernel(
        scan.layer,
        scan.output.removeprefix(f"{scan.layer}."),
        kernel.description,
        f"void <name>({', '.join(parameters)})",
        scan_in_c(kernel),
        emit(kernel),
    )
    return [f"{symbol}({', '.join(place.pointer for place in places.values())});"]


def write_settle(file: CFile, settle: ir.Settle) -> list[str]:
    (channels, words), (inputs, chosen) = file.bounds[settle.output].shape, settle.sources

    def element(operand: ir.Operand) -> str:
        return file.element(operand, "channel" if file.interval(operand).size > 1 else "0")

    row = file.place(settle.output).at(f"channel * {words}")
    body, values = [f"volatile int32_t *memory = &{row};"], ["0"] * words
    gains = settle.filter.steady_gains if inputs else []
    body += [f"const int32_t x = {element(inputs)};"] if any(gains) else []
    for k, gain in ((k, gain) for k, gain in enumerate(gains) if gain):
        body += weighted_sum(f"w{k}", [], {"x": gain})
        values[2 * k : 2 * k + 2] = [f"w{k}"] * 2
    body += [f"memory[{word}] = {value};" for word, value in enumerate(values)]
    if isinstance(chosen, str) or not chosen:
        body = text.block(f"if ({element(chosen)} != 0)", body)
    state = "a constant input would leave it" if inputs else "silence leaves it"
    description = f"Puts {text.quoted(settle.output)} where {state}."
    return file.stage(settle.layer, "settle", description, text.counted("channel", channels, body))


def _column(file: CFile, instruction: ir.OverBlock) -> str:
    columns = file.program.constants[instruction.indices]
    if is_run(columns):
        return text.plus("channel", int(columns[0]))
    return file.element(instruction.indices, "channel")


def _paired_channels(file: CFile, instruction: ir.OverBlock) -> int:
    """How many of the first channels can be read two a word."""
    columns, block = file.program.constants[instruction.indices], str(instruction.sources[0])
    suits = file.tuning.paired and file.place(block).dtype == np.int16 and is_run(columns)
    return len(columns) // 2 * 2 * suits


def write_decimation(file: CFile, decimate: ir.Decimate) -> list[str]:
    block, channels = file.place(str(decimate.sources[0])), file.bounds[decimate.indices].size
    factor, width, paired = decimate.factor, decimate.width, _paired_channels(file, decimate)

    def sums(start: int, stop: int, loads: list[str], terms: list[str]) -> list[str]:
        first = block.at(f"row * {factor * width} + {_column(file, decimate)}")
        additions = [f"sum{k} += {term};" for k, term in enumerate(terms)]
        body = [
            f"const {text.c_type(block.dtype)} *sample = &{first};",
            *(f"int32_t sum{k} = 0;" for k in range(len(terms))),
            *file.tuning.unrolling(min(factor, UNROLLED_PAIRS)),
            *text.counted("i", factor, [*loads, *additions]),
        ]
        for k in range(len(terms)):
            index = text.plus(f"row * {channels} + channel", k)
            body.append(file.assignment(decimate.output, index, f"sum{k}"))
        return text.counted("channel", stop, body, len(terms), start) if start < stop else []

    load = f"const uint32_t pair = load_pair(&sample[i * {width}]);"
    lines = sums(0, paired, [load], ["low_half(pair)", "high_half(pair)"])
    lines += sums(paired, channels, [], [f"sample[i * {width}]"])
    rows = text.counted("row", file.bounds[decimate.output].size // channels, lines)
    description = f"Decimates {channels} channels, by adding up each {factor} samples."
    return file.stage(decimate.layer, "decimate", description, rows)


def write_row_sums(file: CFile, sums: ir.RowSums) -> list[str]:
    block, columns = file.place(str(sums.sources[0])), file.program.constants[sums.indices]
    channels, column, paired = len(columns), _column(file, sums), _paired_channels(file, sums)
    body = [f"const {text.c_type(block.dtype)} *sample = &{block.at(f'row * {sums.width}')};"]
    body.append("int32_t sum = 0;")
    if paired:
        step = f"sum = to_signed(dual_mac(load_pair(&sample[{column}]), 0x10001u, (uint32_t)sum));"
        body += file.tuning.unrolling(MOST_UNROLLED) + text.counted("channel", paired, [step], 2)
    if paired < channels:
        body += file.tuning.unrolling(min(channels - paired, MOST_UNROLLED))
        body += text.counted("channel", channels, [f"sum += sample[{column}];"], start=paired)
    body.append(file.assignment(sums.output, "row", "sum"))
    lines = text.counted("row", file.bounds[sums.output].size, body)
    return file.stage(sums.layer, "row_sums", f"Adds up {channels} channels in each row.", lines)
