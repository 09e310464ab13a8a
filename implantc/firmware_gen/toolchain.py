"""Compiles generated sources into an ELF, with the bundled clang or the user's gcc."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from implantc.firmware_gen import blob
from implantc.support.console import progress
from implantc.support.errors import InputError, InternalError
from implantc.targets.cores import Core, InstructionSet


@dataclass(frozen=True)
class Sources:
    name: str  # the prefix of files and symbols
    files: dict[str, str]  # text by file name
    layers: dict[str, str]  # the source model's layer, by function symbol
    entries: tuple[str, ...]  # the program's entry points, each exported as NAME_entry
    blob: bytes = b""  # an updatable decoder's parameters.bin


COMMON_FLAGS = ["-std=c99", "-ffreestanding", "-ffunction-sections", "-fdata-sections", "-g0"]
# The generator unrolls what is worth it. The rest are what gcc does without being told.
CLANG_FLAGS = ["-fno-unroll-loops", "-fomit-frame-pointer", "-fno-unwind-tables"]

# These would let a user's shell change the code that a compiler makes.
IGNORED = ("CPATH", "C_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS")
FULL_DISK = re.compile("No space left on device|quota exceeded|File too large|File size limit")
MOST_QUOTED = 3000  # characters of a compiler's messages
IMAGE = "image.elf"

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


def clang_flags(instruction_set: InstructionSet) -> list[str]:
    return [*CLANG_FLAGS, *instruction_set.clang_flags]


def _no_room(folder: str | Path, reason: object) -> InputError:
    return InputError(
        f"Cannot compile the firmware in {folder}: {reason}. Free some space there, or set TMPDIR "
        "to another folder."
    )


def _failure(cc: str | None, reason: str, said: str = "") -> InputError:
    if cc is None:
        return InputError(
            f"The bundled C compiler {reason}. Run: pip install --force-reinstall ziglang"
        )
    return InputError(
        f"The compiler {cc} {reason}. Give --cc a gcc for the target's core, or leave it out to "
        "use the bundled compiler." + f" It said:\n{said}" * bool(said)
    )


def _run(command: list[str], folder: Path, cc: str | None) -> None:
    environment = {name: value for name, value in os.environ.items() if name not in IGNORED}
    environment["LC_ALL"] = "C"  # so that a full disk is reported in known words
    try:
        result = subprocess.run(
            command, cwd=folder, env=environment, input="", capture_output=True, errors="replace"
        )
    except OSError as error:
        raise _failure(cc, f"cannot be run ({error.strerror})") from error
    if result.returncode == 0:
        return
    said = result.stderr.strip()[:MOST_QUOTED]
    if reason := FULL_DISK.search(result.stderr):
        raise _no_room(folder.parent, reason[0])
    if result.returncode < 0 or "Killed" in result.stderr:
        raise InputError(
            "The C compiler was stopped by a signal. Check that there is free memory, and free "
            f"space in {folder.parent}."
        )
    if cc:
        raise _failure(cc, "could not build the firmware", said)
    raise InternalError(f"The generated firmware does not build:\n{said}")


def _bundled_commands(
    instruction_set: InstructionSet, flags: list[str], units: list[str], linking: list[str]
) -> list[list[str]]:
    """zig's own clang and lld, called directly: `zig cc` would build and cache runtimes first."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise _failure(None, "is not installed")
    home = Path(spec.origin).parent
    zig, headers = str(home / "zig"), str(home / "lib" / "include")
    flags = [f"--target={instruction_set.clang_target}", *flags, *clang_flags(instruction_set)]
    objects = [str(Path(unit).with_suffix(".o")) for unit in units]
    return [
        [zig, "clang", *flags, "-nostdinc", "-isystem", headers, "-c", *units],
        [zig, "ld.lld", *linking, *objects, "-o", IMAGE],
    ]


def _build(files: dict[str, str], commands: list[list[str]], cc: str | None) -> bytes:
    """Each build has a folder of its own, whose name no command mentions and no ELF records."""
    try:
        with tempfile.TemporaryDirectory(prefix="implantc-") as temporary:
            folder = Path(temporary)
            for file, text in files.items():
                (folder / file).write_text(text, encoding="utf-8")
            for command in commands:
                _run(command, folder, cc)
            elf = (folder / IMAGE).read_bytes() if (folder / IMAGE).is_file() else b""
    except OSError as error:
        raise _no_room(tempfile.tempdir or "a temporary folder", error.strerror) from error
    if not elf.startswith(b"\x7fELF"):
        raise _failure(cc, "wrote no ELF file")
    return elf


def link(sources: Sources, core: Core, *, cc: str | None = None, level: str = "-O2") -> bytes:
    """Return an ELF of the entry points and of NAME_instance, one state. It links no library.

    That of an updatable decoder has its loader too, and its parameters as NAME_blob.
    """
    name = sources.name
    flags = [*core.instruction_set.flags, *COMMON_FLAGS, level]
    kept = ["reset", "instance", *sources.entries, *["load", "blob"] * bool(sources.blob)]
    linking = ["--script=memory.ld", "--gc-sections", "--nmagic", f"--entry={name}_step"]
    linking += [f"--undefined={name}_{symbol}" for symbol in kept]
    extras = {
        "memory.ld": LINKER_SCRIPT,
        "one-instance.c": f'#include "{name}.h"\n{name}_state {name}_instance;\n',
    }
    if sources.blob:
        definition = blob.definition(sources.blob, f"{name}_blob")
        extras["one-blob.c"] = "\n".join(["#include <stdint.h>", *definition, ""])
    files = sources.files | extras
    units = sorted(file for file in files if file.endswith(".c"))
    if cc is None:
        commands = _bundled_commands(core.instruction_set, flags, units, linking)
    elif program := shutil.which(cc):
        passed = f"-Wl,{','.join(linking)}"
        program = os.fspath(Path(program).absolute())
        commands = [[program, *flags, "-nostdlib", passed, *units, "-o", IMAGE]]
    else:
        raise InputError(
            f"The compiler {cc} was not found, or is no program. Give --cc its path with no flags, "
            "or leave it out."
        )
    with progress("Compiling the firmware"):
        return _build(files, commands, cc)


def check_compiler(cc: str | None, core: Core) -> None:
    """Refuse a compiler that cannot build for the core. Call it before long work."""
    files = {
        "probe.h": "#include <stdint.h>\ntypedef int32_t probe_state;\n",
        "probe.c": "void probe_reset(void) {}\nvoid probe_step(void) {}\n",
    }
    link(Sources("probe", files, {}, ("step",)), core, cc=cc)
