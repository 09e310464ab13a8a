"""Compiles generated sources into an ELF, with the bundled clang or the user's gcc."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from implantc.errors import InputError, InternalError
from implantc.processors import Core, InstructionSet


@dataclass(frozen=True)
class Sources:
    name: str  # the prefix of files and symbols
    files: dict[str, str]  # text by file name
    layers: dict[str, str]  # the source model's layer, by function symbol
    learns: bool  # whether NAME_feedback exists


# For each instruction set: clang's target, and the flags that gcc takes too.
MACHINES = {
    InstructionSet.ARMV7EM: ("thumbv7em-none-eabi", ["-mthumb", "-mcpu=cortex-m4"]),
    InstructionSet.ARMV6M: ("thumbv6m-none-eabi", ["-mthumb", "-mcpu=cortex-m0plus"]),
    InstructionSet.RV32IMC: ("riscv32-none-elf", ["-march=rv32imc", "-mabi=ilp32"]),
}
COMMON_FLAGS = ["-std=c99", "-ffreestanding", "-ffunction-sections", "-fdata-sections", "-g0"]
# The generator unrolls what is worth it. The rest are what gcc does without being told.
CLANG_FLAGS = ["-fno-unroll-loops", "-fomit-frame-pointer", "-fno-unwind-tables"]
CLANG_ARM_FLAGS = ["-mfloat-abi=soft", "-munaligned-access"]

# No region has a size, so that a build too large for its target still links and is measured.
LINKER_SCRIPT = """SECTIONS {
    . = 0x08000000;
    .text : { *(.text*) }
    .rodata : { *(.rodata*) *(.srodata*) }
    . = 0x20000000;
    .bss : { *(.bss*) *(.sbss*) *(COMMON) }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) *(.comment) }
}
"""


def _run(command: list[str], folder: Path, cc: str | None) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode and cc:
        raise InputError(
            f"{cc} could not build the firmware. Give --cc a gcc for the target's core, or leave "
            f"it out to use the bundled compiler. It said:\n{result.stderr.strip()[:2000]}"
        )
    if result.returncode:
        raise InternalError(f"The generated firmware does not build:\n{result.stderr[:4000]}")


def _bundled_commands(
    instruction_set: InstructionSet, flags: list[str], units: list[str], linking: list[str]
) -> list[list[str]]:
    """zig's own clang and lld, called directly: `zig cc` would build and cache runtimes first."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise InputError("The bundled C compiler is not installed. Run: pip install ziglang")
    home = Path(spec.origin).parent
    zig, headers = str(home / "zig"), str(home / "lib" / "include")
    flags = [f"--target={MACHINES[instruction_set][0]}", *flags, *CLANG_FLAGS]
    if instruction_set is InstructionSet.ARMV7EM:
        flags += CLANG_ARM_FLAGS
    objects = [str(Path(unit).with_suffix(".o")) for unit in units]
    return [
        [zig, "clang", *flags, "-nostdinc", "-isystem", headers, "-c", *units],
        [zig, "ld.lld", *linking, *objects, "-o", "image.elf"],
    ]


def link(sources: Sources, core: Core, *, cc: str | None = None, level: str = "-O2") -> bytes:
    """Return an ELF of the entry points and of NAME_instance, one state. It links no library."""
    name = sources.name
    flags = [*MACHINES[core.instruction_set][1], *COMMON_FLAGS, level]
    kept = ["reset", "instance", *(["feedback"] if sources.learns else [])]
    linking = ["--script=memory.ld", "--gc-sections", "--nmagic", f"--entry={name}_step"]
    linking += [f"--undefined={name}_{symbol}" for symbol in kept]
    extras = {
        "memory.ld": LINKER_SCRIPT,
        "one-instance.c": f'#include "{name}.h"\n{name}_state {name}_instance;\n',
    }
    files = sources.files | extras
    units = sorted(file for file in files if file.endswith(".c"))
    if cc is None:
        commands = _bundled_commands(core.instruction_set, flags, units, linking)
    elif program := shutil.which(cc):
        passed = f"-Wl,{','.join(linking)}"
        program = os.fspath(Path(program).absolute())
        commands = [[program, *flags, "-nostdlib", passed, *units, "-o", "image.elf"]]
    else:
        raise InputError(f"The compiler {cc} was not found. Give --cc its path, or leave it out.")
    with tempfile.TemporaryDirectory(prefix="implantc-") as temporary:
        folder = Path(temporary)
        for file, text in files.items():
            (folder / file).write_text(text, encoding="utf-8")
        for command in commands:
            _run(command, folder, cc)
        return (folder / "image.elf").read_bytes()
