"""Writes NAME_load, which accepts a blob of parameters only if every proof holds for it.

A vector is compared with its range. A kernel's table is packed, so the loader reads it by running
the kernel: inputs of zero give the bias, and a single 1 adds one column of the weights.
"""

from collections.abc import Callable, Sequence

import numpy as np

from implantc.firmware_gen import text
from implantc.firmware_gen.blob import (
    CRC_BYTES,
    FORMAT_VERSION,
    HEADING,
    HEADING_MEMBERS,
    MAGIC,
    POINTER,
    Load,
)
from implantc.firmware_gen.c_file import CFile
from implantc.firmware_gen.kernels.base import Kernel
from implantc.ir.program import Parameter

# Stands for the code's identity, which is a hash of the code, until that is known.
IDENTITY = "<identity>"

NOTES = {
    Load.OK: "it is in use from the next call on",
    Load.MISALIGNED: "it is not on a word boundary, or the pointer is null",
    Load.WRONG_SIZE: "it is cut short, or too long",
    Load.WRONG_FORMAT: "it is no blob of parameters, or one of another format",
    Load.FOREIGN: "it was made for other code",
    Load.DAMAGED: "its CRC is wrong",
    Load.OUT_OF_RANGE: "it holds a value for which this code was not proved",
}
LOAD_NOTE = (
    "Check the contents of a parameters.bin. If they are good, point *active at them and return 0. "
    "If not, leave *active alone and return one of the reasons below. Nothing is copied: keep the "
    "blob as it is, in flash or RAM, for as long as it is in use. Steps may go on meanwhile, and "
    "the state may carry over from one blob to the next."
)


def _signature(prefix: str) -> str:
    return (
        f"int {prefix}_load(const {prefix}_parameters **active, const void *blob, uint32_t bytes)"
    )


def declarations(file: CFile) -> list[str]:
    """What the header of an updatable decoder adds."""
    prefix, macro = file.prefix, file.prefix.upper()
    return [
        *text.comment("The weights and scaling. Only the function below may make such a pointer."),
        f"typedef struct {prefix}_parameters {prefix}_parameters;",
        f"#define {macro}_PARAMETERS_BYTES {file.blob.byte_count}u",
        "/* Words 4 to 7 of every blob that was made for this code. */",
        f"#define {macro}_CODE_IDENTITY {IDENTITY}",
        "",
        *text.comment(LOAD_NOTE),
        f"{_signature(prefix)};",
        *(f"#define {macro}_LOAD_{e.name} {e.value} /* {note} */" for e, note in NOTES.items()),
        "",
    ]


def _unless_within(count: int, value: str, allowed: Parameter) -> list[str]:
    tests = [f"!is_within({value}, {text.literal(allowed.low)}, {allowed.high})"]
    tests += [f"{value} % 2 == 0"] * allowed.odd
    lines = [line for test in tests for line in text.block(f"if ({test})", ["return 0;"])]
    return text.counted("i", count, lines)


def _zeros(name: str, dtype: np.dtype, size: int) -> list[str]:
    return text.counted("i", size, [f"((volatile {text.c_type(dtype)} *){name})[i] = 0;"])


def check_product(
    file: CFile,
    kernel: Kernel,
    layer: str,
    ranges: tuple[Parameter, Parameter],
    call: Callable[[Sequence[str]], list[str]],
) -> None:
    """Add the check of a kernel's weights and bias. `call` runs it, given its sums and sources."""
    (weights, bias), rows, sources = ranges, kernel.product.rows, kernel.product.named_sources
    run = call(["sums", *(name for name, _ in sources)])
    lines = [f"{text.c_type(kernel.sums_type)} sums[{kernel.padded_rows}] WORD_ALIGNED;"]
    lines += [f"{text.c_type(x.dtype)} {name}[{x.size}] WORD_ALIGNED;" for name, x in sources]
    lines += [line for name, x in sources for line in _zeros(name, x.dtype, x.size)]
    lines += [*run, *_unless_within(rows, "sums[i]", bias)]
    note = "Inputs of zero give the bias."
    if (reach := 1 << kernel.stored_bits - 1) > min(-weights.low, weights.high + 1):
        note += " A single 1 adds a column of the weights."
        lines.append(f"volatile int32_t bias[{rows}];")
        lines += text.counted("i", rows, ["bias[i] = sums[i];"])
        test = _unless_within(rows, "to_signed((uint32_t)sums[i] - (uint32_t)bias[i])", weights)
        for name, source in sources:
            probe = [f"{name}[column] = 1;", *run, f"{name}[column] = 0;", *test]
            lines += text.counted("column", source.size, probe)
    else:
        note += f" Any bits make weights from {-reach} to {reach - 1}, which are all allowed."
    file.product_checks.setdefault(tuple(lines), (layer, note))


def _function(file: CFile, name: str, note: str, body: Sequence[str]) -> tuple[str, list[str]]:
    symbol = file.symbol(name)
    opening = f"STAGE int {symbol}(const {file.prefix}_parameters *{POINTER})"
    return symbol, [*text.comment(note), opening, *text.block("", [*body, "return 1;"]), ""]


def _load(file: CFile, checks: Sequence[str]) -> list[str]:
    prefix, macro = file.prefix, file.prefix.upper()
    size, magic = f"{macro}_PARAMETERS_BYTES", int.from_bytes(MAGIC, "little")

    def refusal(test: str, reason: Load) -> list[str]:
        return text.block(f"if ({test})", [f"return {macro}_LOAD_{reason.name};"])

    is_ours = f"{POINTER}->magic != {magic:#x}u || {POINTER}->format_version != {FORMAT_VERSION}u"
    crc = f"~crc_of(0xffffffffu, blob, {size} - {CRC_BYTES}u, 1u)"
    lines = [
        f"static const uint32_t identity[4] = {macro}_CODE_IDENTITY;",
        *refusal("blob == 0 || (uintptr_t)blob % 4u != 0", Load.MISALIGNED),
        *refusal(f"bytes < {HEADING.size}u", Load.WRONG_SIZE),
        f"const {prefix}_parameters *{POINTER} = (const {prefix}_parameters *)blob;",
        *refusal(is_ours, Load.WRONG_FORMAT),
        *text.counted("i", 4, refusal(f"{POINTER}->code_identity[i] != identity[i]", Load.FOREIGN)),
        *refusal(f"bytes != {size} || {POINTER}->bytes != {size}", Load.WRONG_SIZE),
        *refusal(f"{crc} != {POINTER}->crc", Load.DAMAGED),
        *(line for each in checks for line in refusal(f"!{each}({POINTER})", Load.OUT_OF_RANGE)),
        f"*(const {prefix}_parameters *volatile *)active = {POINTER};",
        f"return {macro}_LOAD_OK;",
    ]
    return [_signature(prefix), *text.block("", lines)]


def write_loader(file: CFile) -> list[str]:
    """NAME_parameters.h, once the rest of the code has been written."""
    prefix = file.prefix
    functions = [
        _function(file, f"{layer}_fits", note, lines)
        for lines, (layer, note) in file.product_checks.items()
    ]
    if vectors := [
        line
        for array, (count, allowed) in file.vector_checks.items()
        for line in _unless_within(count, f"{array}[i]", allowed)
    ]:
        functions.append(_function(file, "vectors_fit", "The proved ranges.", vectors))
    members = [*HEADING_MEMBERS, *file.blob.members, "uint32_t crc; /* of all bytes before it */"]
    fits = f"sizeof({prefix}_parameters) == {prefix.upper()}_PARAMETERS_BYTES"
    return [
        *text.comment(
            f"The layout of parameters.bin, and its checks. {prefix}.c alone includes this file."
        ),
        "",
        *text.block(f"struct {prefix}_parameters", members)[:-1],
        "};",
        f"typedef char {file.symbol('parameters_checks')}[{fits} ? 1 : -1];",
        "",
        *(line for _, lines in functions for line in lines),
        *_load(file, [symbol for symbol, _ in functions]),
    ]
