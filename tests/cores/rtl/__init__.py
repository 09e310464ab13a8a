"""The RTL of Ibex and CV32E40P under Verilator, as the ground truth for RISC-V cycles."""

import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pythondata_cpu_cv32e40p
import pythondata_cpu_ibex

from implantc.simulator.cores import load_image
from implantc.support.cache import cache_directory
from implantc.targets.cores import CV32E40P, IBEX_SMALL
from tests import needs
from tests.cores.toolchains import link

HERE = Path(__file__).parent
BOOT, CALLS = 0xF0000080, 0xF1000000
RETURN_CYCLES = 2  # of the lone RET that calibrates the marks, in both cores' manuals


def _ibex_arguments():
    root = Path(pythondata_cpu_ibex.data_location)
    shims, ip = root / "dv/uvm/core_ibex/common/prim", root / "vendor/lowrisc_ip/ip"
    packages = ["util", "mubi", "secded", "ram_1p", "count", "cipher"]
    return [
        "-DSYNTHESIS",
        f"-I{root}/vendor/lowrisc_ip/dv/sv/dv_utils",
        *(f"-I{path}" for path in (root / "rtl", shims, ip / "prim_generic/rtl", ip / "prim/rtl")),
        shims / "prim_pkg.sv",
        *(ip / f"prim/rtl/prim_{name}_pkg.sv" for name in packages),
        root / "rtl/ibex_pkg.sv",
    ]


def _cv32e40p_arguments():
    root = Path(pythondata_cpu_cv32e40p.data_location)
    return [
        "-Wno-BLKANDNBLK",
        f"-I{root}/rtl/include",
        f"-I{root}/rtl",
        *sorted(root.glob("rtl/include/*.sv")),
        root / "rtl/vendor/pulp_platform_fpnew/src/fpnew_pkg.sv",
        root / "rtl/cv32e40p_register_file_ff.sv",
        root / "bhv/cv32e40p_sim_clock_gate.sv",
    ]


@functools.cache
def _simulator(core):
    """Build the core once, and keep it for as long as its sources stay the same."""
    macro = core.name.upper().replace("-", "_")
    sources = [HERE / "top.sv", HERE / "testbench.cpp"]
    command = [needs.tool("verilator"), "--cc", "--exe", "--build", "-O3", "--top-module", "top"]
    command += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "--x-assign", "0", f"-D{macro}"]
    command += ["-CFLAGS", "-std=c++17", "-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0"]
    command += _cv32e40p_arguments() if core is CV32E40P else _ibex_arguments()
    versions = pythondata_cpu_ibex.version_str + pythondata_cpu_cv32e40p.version_str
    recipe = f"{command}{versions}".encode() + b"".join(path.read_bytes() for path in sources)
    program = cache_directory("rtl") / hashlib.sha256(recipe).hexdigest()[:16]
    if not program.exists():
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            done = subprocess.run([*command, *sources], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
            Path(folder, "obj_dir/Vtop").replace(program)
    return program


@functools.cache
def _driver():
    elf = link((HERE / "driver.S").read_text(), IBEX_SMALL, suffix=".S", flash=BOOT)
    return load_image(elf, IBEX_SMALL)


def run(image, calls, buffers=()):
    """Make each call, an address and up to three arguments, on the RTL of the image's core.

    `buffers` are pairs of address and bytes. Returns each call's cycles and a reader of memory.
    """
    rows = [(_driver().symbols["empty"].address,), *calls]
    table = np.array([[*row, 0, 0, 0][:4] for row in rows], "<u4")
    blocks = [region[:2] for region in (*image.regions, *_driver().regions)]
    lines = [
        f"{address + 4 * index:x} {word:x}"
        for address, data in (*blocks, *buffers, (CALLS, table.tobytes()))
        for index, word in enumerate(np.frombuffer(data + bytes(-len(data) % 4), "<u4").tolist())
    ]
    done = subprocess.run(
        [_simulator(image.core)], input="\n".join(lines), capture_output=True, text=True, check=True
    )
    marks, dump = (part.split() for part in done.stdout.split("memory"))
    clocks = np.diff(np.array(marks, int).reshape(-1, 2))[:, 0]
    words = {int(at, 16): int(word, 16) for at, word in zip(dump[::2], dump[1::2], strict=True)}

    def read(address, size):
        span = range(address, address + size)
        return bytes(words.get(at & ~3, 0) >> 8 * (at & 3) & 255 for at in span)

    return (clocks[1:] - clocks[0] + RETURN_CYCLES).tolist(), read
