"""Cycles of generated firmware beside CMSIS-DSP and emx-onnx-cgen, over many shapes.

    pip install emx-onnx-cgen==1.4.0
    python benchmarks/shapes.py [WORD ...]      # only the shapes whose name holds every word
    python benchmarks/shapes.py --core cortex-m55

Needs arm-none-eabi-gcc and newlib. CMSIS-DSP's source comes from PyPI into the cache folder.
Models and inputs are synthetic. docs/benchmarks.md gives the method.
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import ziglang
from onnx import helper, numpy_helper

import implantc
from implantc.options.shared import DEFAULT_TARGET
from implantc.recordings import from_arrays
from implantc.simulator.cores import Firmware, load_image
from implantc.support.cache import cache_directory
from implantc.targets.cores import CORTEX_M4, CORTEX_M55, Core

GCC = "arm-none-eabi-gcc"
ZIG = Path(ziglang.__file__).with_name("zig")
GCC_OPTIONS = (["-O2"], ["-O3"], ["-Ofast", "-funroll-loops", "-flto"])
CMSIS_VERSION = "1.10.3"
BINS, PEER_BINS = 2000, 20  # the peers' cycles hardly depend on the data
FEATURES = None  # in place of a density: 16-bit inputs, as a hidden layer has


class Bench(NamedTuple):
    core: Core
    target: str  # a preset with that core
    flags: list[str]
    clang_levels: tuple[str, ...] = ()  # at which the peers also get the bundled clang
    runs_floats: bool = True


BENCHES = {
    CORTEX_M4.name: Bench(CORTEX_M4, DEFAULT_TARGET, ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"]),
    # gcc 12 does poorly with Helium's intrinsics, and float vectors are not simulated.
    CORTEX_M55.name: Bench(CORTEX_M55, "apollo510", ["-mcpu=cortex-m55"], ("-O2", "-O3"), False),
}


class Shape(NamedTuple):
    kind: str
    channels: int
    units: tuple[int, ...]
    density: float | None  # the share of counts that are not zero

    @property
    def name(self) -> str:
        return f"{self.kind} {'-'.join(map(str, (self.channels, *self.units)))}"

    @property
    def inputs(self) -> str:
        return "features" if self.density is FEATURES else f"{100 * self.density:g} %"


SHAPES = [
    Shape("mlp", 30, (8, 8), 0.05),
    Shape("mlp", 64, (37, 19), 0.3),
    Shape("mlp", 100, (64, 64), 1.0),
    Shape("mlp", 171, (50, 30), 0.45),
    Shape("mlp", 256, (128, 64), 0.03),
    Shape("mlp", 513, (100, 100), 0.1),
    Shape("mlp", 1024, (256, 64), 0.01),
    Shape("gru", 30, (8,), 0.2),
    Shape("gru", 47, (13,), 1.0),
    Shape("gru", 128, (24,), 0.05),
    Shape("gru", 171, (64,), 0.4),
    Shape("gru", 192, (33,), 0.02),
    Shape("gru", 384, (128,), 0.1),
    Shape("gru", 1024, (16,), 0.6),
    Shape("gru", 1024, (256,), 0.01),
    Shape("lif", 32, (16,), 0.1),
    Shape("lif", 100, (50,), 0.01),
    Shape("lif", 171, (64,), 0.4),
    Shape("lif", 255, (127,), 0.05),
    Shape("lif", 512, (256,), 0.03),
    Shape("lif", 1024, (128,), 1.0),
    Shape("dense", 32, (32,), FEATURES),
    Shape("dense", 33, (35,), FEATURES),
    Shape("dense", 48, (40,), FEATURES),
    Shape("dense", 127, (61,), FEATURES),
    Shape("dense", 256, (256,), FEATURES),
    Shape("dense", 32, (32,), 1.0),
    Shape("dense", 39, (33,), 1.0),
    Shape("dense", 1024, (64,), 1.0),
]


def draw_inputs(shape: Shape, random: np.random.Generator) -> np.ndarray:
    """Poisson counts whose rates differ between channels and swing by a third over time."""
    if shape.density is FEATURES:
        return random.normal(size=(BINS, shape.channels))
    rates = random.gamma(2, 0.5, shape.channels) * (1 + np.sin(np.arange(BINS) / 9) / 3)[:, None]
    if shape.density == 1:
        return 1 + random.poisson(2 * rates)
    scales = np.geomspace(1e-3, 10, 200)
    densities = [1 - np.exp(-scale * rates[:60]).mean() for scale in scales]
    return random.poisson(np.interp(shape.density, densities, scales) * rates)


class Network:
    """A one-step ONNX model with random weights, scaled so that its units are all in use."""

    def __init__(self, shape: Shape, inputs: np.ndarray, random: np.random.Generator) -> None:
        self.random, self.nodes, self.constants = random, [], []
        self.matrices: list[tuple[int, int]] = []
        self.states: dict[str, list[int]] = {}
        self.input_mean = inputs.mean(0)
        self.input_spread = float(np.sqrt(inputs.var(0).sum()))
        output = getattr(self, shape.kind)(*shape.units)
        self.outputs = self.matrices[-1][0]

        def ports(shapes: dict[str, list[int]]) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(n, 1, size) for n, size in shapes.items()]

        updated = {f"{name}_next": size for name, size in self.states.items()}
        graph = helper.make_graph(
            self.nodes,
            "peer",
            ports({"x": [1, shape.channels], **self.states}),
            ports({output: [1, self.outputs], **updated}),
            self.constants,
        )
        versions = {"opset_imports": [helper.make_opsetid("", 17)], "ir_version": 8}
        self.model = helper.make_model(graph, **versions)

    def node(self, op: str, *sources: str | np.ndarray, name: str = "", **attributes: int) -> str:
        names = []
        for source in sources:
            if not isinstance(source, str):
                values = source.astype(np.float32) if source.dtype.kind == "f" else source
                self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
            names.append(source if isinstance(source, str) else self.constants[-1].name)
        name = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [""] * (op == "GRU") + [name], **attributes))
        return name

    def matrix(self, rows: int, columns: int, spread: float) -> np.ndarray:
        self.matrices.append((rows, columns))
        return self.random.normal(0, spread, (rows, columns))

    def from_input(self, rows: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
        weights = self.matrix(rows, len(self.input_mean), spread / self.input_spread)
        return weights, -weights @ self.input_mean

    def linear(self, source: str, rows: int, columns: int) -> str:
        weights = self.matrix(rows, columns, columns**-0.5)
        return self.node("Gemm", source, weights, self.random.normal(0, 0.05, rows), transB=1)

    def dense(self, units: int) -> str:
        return self.node("Gemm", "x", *self.from_input(units, 1), transB=1)

    def mlp(self, first: int, second: int) -> str:
        hidden = self.linear(self.node("Relu", self.dense(first)), second, first)
        return self.linear(self.node("Relu", hidden), 2, second)

    def gru(self, units: int) -> str:
        self.states["h"] = [1, 1, units]
        weights, bias = self.from_input(3 * units, 1)
        recurrent = self.matrix(3 * units, units, units**-0.5)
        biases = np.concatenate([bias, self.random.normal(0, 0.05, 3 * units)])
        operands = self.node("Unsqueeze", "x", np.array([0])), weights[None], recurrent[None]
        options = {"hidden_size": units, "linear_before_reset": 1}
        self.node("GRU", *operands, biases[None], "", "h", name="h_next", **options)
        return self.linear(self.node("Squeeze", "h_next", np.array([0])), 2, units)

    def lif(self, units: int) -> str:
        self.states |= {"v": [1, units], "s": [1, units]}
        current = self.node("Gemm", "x", *self.from_input(units, 0.35), transB=1)
        echo = self.node("Gemm", "s", self.matrix(units, units, units**-0.5), transB=1)
        leaked = self.node("Mul", "v", np.array([0.9]))
        membrane = self.node("Add", leaked, self.node("Add", current, echo))
        spikes = self.node("Cast", self.node("Greater", membrane, np.array([1.0])), to=1)
        self.node("Sub", membrane, spikes, name="v_next")
        self.node("Identity", spikes, name="s_next")
        return self.linear(spikes, 2, units)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        states = {name: np.zeros(size, np.float32) for name, size in self.states.items()}
        outputs = []
        for row in inputs.astype(np.float32):
            output, *updated = session.run(None, {"x": row[None], **states})
            states = dict(zip(states, updated, strict=True))
            outputs.append(output[0])
        return np.array(outputs)


# What CMSIS-DSP takes from CMSIS-Core. The intrinsics are the compiler's own.
CMSIS_COMPILER_H = """#include <arm_acle.h>
#define __STATIC_INLINE static inline
#define __STATIC_FORCEINLINE static inline __attribute__((always_inline))
#define __ALIGNED(bytes) __attribute__((aligned(bytes)))
#define __ASM __asm__
#define __CLZ __clz
#define __SMLAD __smlad
#define __SSAT __ssat
#define __SXTB16 __sxtb16
#define __ROR(x, bits) ((uint32_t)(x) >> (bits) | (uint32_t)(x) << (32 - (bits)))
"""
LINKER_SCRIPT = """SECTIONS {
    . = 0x08000000; .text : { *(.text*) } .rodata : { *(.rodata*) }
    . = 0x20000000; .data : { *(.data*) } .bss : { *(.bss*) *(COMMON) }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}"""


def run_quietly(command: list, folder: Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")


def cmsis_source() -> Path:
    folder = cache_directory("benchmarks")
    source = folder / f"cmsisdsp-{CMSIS_VERSION}"
    if not source.exists():
        options = ["--no-deps", "--no-binary", "cmsisdsp", "--no-build-isolation"]
        download = [sys.executable, "-m", "pip", "download", *options]
        run_quietly([*download, f"cmsisdsp=={CMSIS_VERSION}"], folder)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source


def fastest(
    bench: Bench, shim: str, flags: list, folder: Path, inputs: np.ndarray, expected: np.ndarray
) -> float:
    """A peer's mean cycles under its best options. Every build has to give the right outputs."""
    (folder / "shim.c").write_text(shim)
    (folder / "memory.ld").write_text(LINKER_SCRIPT)
    kept = "-Wl,--gc-sections,-e,peer_step,-u,peer_reset,-u,peer_instance"
    linking = ["-nostartfiles", "-Tmemory.ld", kept, "-lm", "-o", "peer.elf"]
    flags = ["-mthumb", "-mfloat-abi=hard", *bench.flags, "-ffunction-sections", "-w", *flags]
    builds = [[[GCC, *flags, *options, "shim.c", *linking]] for options in GCC_OPTIONS]
    for level in bench.clang_levels:
        clang = [ZIG, "clang", f"--target={bench.core.instruction_set.clang_target}", level]
        clang += [f"-isystem{each}" for each in (ZIG.parent / "lib/include", newlib_headers())]
        compiling = [*clang, "-munaligned-access", *flags, "-c", "shim.c"]
        builds.append([compiling, [GCC, *flags, "shim.o", *linking]])
    cycles = []
    for commands in builds:
        for command in commands:
            run_quietly(command, folder)
        firmware = Firmware(load_image((folder / "peer.elf").read_bytes(), bench.core), "peer")
        run = firmware.run(inputs.view(np.uint8), expected[0].nbytes // 2)
        np.testing.assert_allclose(run.outputs.view(expected.dtype), expected, atol=2e-3)
        cycles.append(run.cycles.mean())
    return min(cycles)


def newlib_headers() -> Path:
    command = [GCC, "-M", "-xc", "-include", "string.h", "-"]
    headers = subprocess.run(command, input="", capture_output=True, text=True).stdout.split()
    return next(Path(each).parent for each in headers if each.endswith("/string.h"))


def cmsis_cycles(bench: Bench, network: Network, folder: Path) -> float:
    """Only the model's matrix products, on aligned q7 vectors: no bias, activation or neuron."""
    tables, calls, vectors, results = [], [], [], []
    for index, (rows, columns) in enumerate(network.matrices):
        matrix = network.random.integers(-127, 128, (rows, columns))
        vector = network.random.integers(-3, 4, columns)
        # With Helium the library reads up to a vector past a matrix.
        values = ",".join(map(str, [*matrix.ravel().tolist(), *[0] * 16]))
        tables += [
            f"static const q7_t weights{index}[] __attribute__((aligned(4))) = {{{values}}};",
            f"const arm_matrix_instance_q7 m{index} = {{{rows}, {columns}, weights{index}}};",
        ]
        places = f"in + {sum(map(len, vectors))}, out + {sum(map(len, results))}"
        calls.append(f"arm_mat_vec_mult_q7(&m{index}, {places});")
        vectors.append(np.pad(vector, (0, -columns % 4)))
        results.append((matrix @ vector >> 7).clip(-128, 127))
    # Outputs come in pairs of bytes, and one that is not written keeps the simulator's filling.
    results.append(np.full(sum(map(len, results)) % 2, 0xA5))
    shim = f"""#include "Source/MatrixFunctions/arm_mat_vec_mult_q7.c"
        {" ".join(tables)}
        int peer_instance;
        void peer_reset(void) {{}}
        __attribute__((flatten)) /* so each product is specialized for its sizes */
        void peer_step(void *state, const q7_t *in, q7_t *out) {{ {" ".join(calls)} }}"""
    (folder / "cmsis_compiler.h").write_text(CMSIS_COMPILER_H)
    source = cmsis_source()
    folders = folder, source, source / "Include", source / "PrivateInclude"
    arguments = ["-DARM_MATH_LOOPUNROLL", "-flax-vector-conversions", *(f"-I{e}" for e in folders)]
    inputs, expected = (np.concatenate(each).astype(np.int8)[None] for each in (vectors, results))
    return fastest(bench, shim, arguments, folder, inputs, expected)


def emx_cycles(bench: Bench, network: Network, folder: Path, inputs: np.ndarray) -> float:
    """The whole model in float, on float inputs. Its two copies of the state swap roles."""
    limits = ["--large-temp-threshold", "0", "--large-weight-threshold", "0"]
    tool = [sys.executable, "-m", "emx_onnx_cgen", "compile", "model.onnx", "model.c"]
    run_quietly([*tool, "--model-name", "model", *limits], folder)
    members = "".join(f"float {name}[2][{size[-1]}];" for name, size in network.states.items())
    old, new = ([f"(void *)s->{name}[{i}]" for name in network.states] for i in ("now", "!now"))
    shim = f"""#include "model.c"
        struct state {{ int now; {members} }} peer_instance;
        void peer_reset(struct state *s) {{ memset(s, 0, sizeof *s); }}
        void peer_step(struct state *s, void *in, void *out) {{
            const int now = s->now ^= 1;
            model({", ".join(["in", *old, "out", *new])});
        }}"""
    floats = inputs[:PEER_BINS].astype(np.float32)
    return fastest(bench, shim, [], folder, floats, network.run(floats))


class Result(NamedTuple):
    shape: Shape
    ours: float
    bound: int
    per_mac: float  # of the product kernels alone
    error: float
    cmsis: float
    emx: float | None


def measure(bench: Bench, shape: Shape) -> Result:
    random = np.random.default_rng(zlib.crc32(f"{shape.name} {shape.inputs}".encode()))
    inputs = draw_inputs(shape, random)
    network = Network(shape, inputs, random)
    recording = from_arrays(inputs, bin_ms=20, features=shape.density is FEATURES)
    test = recording.split().test
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        onnx.save(network.model, folder / "model.onnx")
        options = {"target": bench.target, "cc": GCC, "weight_bits": 8}
        build = implantc.compile(folder / "model.onnx", recording, **options)
        emx = emx_cycles(bench, network, folder, test.inputs) if bench.runs_floats else None
        peers = cmsis_cycles(bench, network, folder), emx
    run = Firmware(build.image, "decoder").run(build.encode(test), network.outputs)
    rescaling = sum(
        cycles
        for symbol, cycles in run.cycles_by_symbol.items()
        if symbol == "decoder_step" or "_update" in symbol
    )
    macs = test.bins * sum(rows * columns for rows, columns in network.matrices)
    expected = network.run(test.inputs)
    error = np.linalg.norm(build.quantized.outputs.to_real(run.outputs) - expected)
    figures = (run.cycles.sum() - rescaling) / macs, error / np.linalg.norm(expected)
    return Result(shape, run.cycles.mean(), build.bounds.cycles["step"], *figures, *peers)


def print_row(result: Result) -> None:
    shape, ours = result.shape, result.ours
    cells = [shape.name, shape.inputs, f"{ours:,.0f}", f"{result.bound:,}"]
    cells.append(f"{result.per_mac:.2f}" if shape.kind == "dense" else "")
    cells.append("" if shape.kind == "lif" else f"{100 * result.error:.1f} %")
    for peer in (result.cmsis, result.emx):
        cells += [f"{peer:,.0f}", f"{peer / ours:.1f}x"] if peer else ["", ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--core", choices=BENCHES, default=CORTEX_M4.name)
    options = parser.parse_args()
    words, bench = options.words, BENCHES[options.core]
    print("| Shape | Inputs | Ours | Bound | A MAC | Error | CMSIS-DSP | Ratio | emx | Ratio |")
    print("|---|---|" + "--:|" * 8)
    results = []
    for shape in SHAPES:
        if all(word in f"{shape.name} {shape.inputs}" for word in words):
            results.append(measure(bench, shape))
            print_row(results[-1])
    print()
    for peer in ("cmsis", "emx")[: 1 + bench.runs_floats] if results else ():
        ranked = sorted((getattr(each, peer) / each.ours, each.shape.name) for each in results)
        middle = np.median([ratio for ratio, _ in ranked])
        worst, best = (f"{ratio:.2f}x ({name})" for ratio, name in (ranked[0], ranked[-1]))
        print(f"Against {peer}: worst {worst}, median {middle:.2f}x, best {best}")


if __name__ == "__main__":
    main()
