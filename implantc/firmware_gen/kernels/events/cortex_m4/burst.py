"""The routine with 32-bit sums, for a bin with too many counts."""

from typing import TYPE_CHECKING

from implantc.firmware_gen.assembly import REGISTERS, Assembly, Step, add, listed
from implantc.firmware_gen.kernels.base import HALFWORD

if TYPE_CHECKING:
    from implantc.firmware_gen.kernels.events import Events

# The wide routine's stack frame, which ends in the counts widened to 16 bits.
SUMS, SUMS_END, BIASES, CHUNK, COUNTS_END, COUNTS = range(0, 24, 4)
TEMPORARIES = REGISTERS[2:6]


def _widen(code: Assembly, pointer: str, size: int) -> None:
    """Append a source to the copy at r4."""
    code(*add("r5", pointer, size // 4 * 4))
    head = code.loop_head("widen")
    code(f"ldr r7, [{pointer}], #4", "uxtb16 r6, r7", "uxtb16 r7, r7, ror #8")
    code("pkhbt r8, r6, r7, lsl #16", "pkhtb r7, r7, r6, asr #16")
    code("str r7, [r4, #4]", "str r8, [r4], #8", f"cmp {pointer}, r5", f"bne {head}")
    for index in range(size % 4):
        code(f"ldrb r6, [{pointer}, #{index}]", "strh r6, [r4], #2")


def _add_pair(kernel: "Events", sums: list[str], pair: int, *, halved: bool = False) -> list[Step]:
    """Multiply two columns past r1 by their counts past r0, or if `halved`, one."""
    steps = [Step({"x": f"{'ldrh' if halved else 'ldr'} {{}}, [r0, #{4 * pair}]"}, keeps="x")]
    words = len(sums) // kernel.fields
    for word in range(words):
        lines = [] if kernel.repeats else [f"eor {{{key}}}, {{{key}}}, #0x80808080" for key in "ab"]
        lines += ["pkhbt {t}, {a}, {b}, lsl #16", "pkhtb {b}, {b}, {a}, asr #16"]
        for field in range(kernel.fields):
            half, bit = divmod(field * kernel.bits, 16)
            source, total = "tb"[half], sums[word * kernel.fields + kernel.row_of(field)]
            if kernel.bits == 4:
                lines += [f"lsl {{a}}, {{{source}}}, #4"] * (bit % 8 == 0)
                lines.append(f"and {{a}}, {{{source if bit % 8 else 'a'}}}, #0xf0f0f0f0")
                source, bit = "a", bit // 8
            lines.append(f"sxtb16 {{a}}, {{{source}}}" + (", ror #8" if bit else ""))
            lines.append(f"smlad {total}, {{a}}, {{x}}, {total}")
        columns = {"a": 2 * pair, "b": 2 * pair + (not halved)}
        loads = {
            k: f"ldr {{}}, [r1, #{4 * (c * kernel.stride + word)}]" for k, c in columns.items()
        }
        steps.append(Step(loads, lines, "x" * (word < words - 1)))
    return steps


def wide(kernel: "Events") -> list[str]:
    code, item, problem = Assembly(), kernel.sums_type.itemsize, kernel.problem
    sums, (pairs, odd) = REGISTERS[6 : 6 + min(kernel.padded_rows, 8)], divmod(problem.columns, 2)
    reachable = [n for n in (4, 3, 2) if 8 * n * kernel.stride < 4096 and pairs >= n]
    unroll = 1 if problem.goal.small else min(reachable, key=lambda n: pairs % n, default=1)
    code.note(
        "The stack's words: the next sums, the end of the sums, the next biases, the rows' first "
        f"weights, and where the loop over the counts ends. Widen the counts to sp + {COUNTS}."
    )
    code(f"add r4, sp, #{COUNTS}", *add("r5", "r4", 4 * (pairs - pairs % unroll)))
    code(f"str r5, [sp, #{COUNTS_END}]")
    for pointer, source in zip(("r2", "r3"), problem.sources, strict=False):
        _widen(code, pointer, source.size)
    code(f"str r0, [sp, #{SUMS}]", *add("r2", "r0", item * kernel.padded_rows))
    code(f"str r2, [sp, #{SUMS_END}]", "mov r3, r1", *add("r1", "r1", 2 * kernel.padded_rows))
    code.note(
        f"{len(sums)} rows at a time, in r6 and up. r0: counts. r1: weights. PKHBT and PKHTB pair "
        "two columns for SMLAD."
    )
    code.place(head := code.label("rows"))
    offset = [] if kernel.repeats else sums[::2]
    code(*(f"ldr{'' if e in offset else 's'}h {e}, [r3, #{2 * row}]" for row, e in enumerate(sums)))
    code(*(f"sub {each}, {each}, #0x8000" for each in offset), f"adds r3, #{2 * len(sums)}")
    code(f"str r3, [sp, #{BIASES}]", f"str r1, [sp, #{CHUNK}]", f"add r0, sp, #{COUNTS}")
    inner = code.loop_head("columns")
    ending = [
        *add("r1", "r1", 8 * unroll * kernel.stride),
        f"adds r0, #{4 * unroll}",
        "cmp r0, {e}",
    ]
    steps = [step for pair in range(unroll) for step in _add_pair(kernel, sums, pair)]
    code.batched([*steps, Step({"e": f"ldr {{}}, [sp, #{COUNTS_END}]"}, ending)], TEMPORARIES)
    code(f"bne {inner}")
    for pair in range(pairs % unroll + odd):
        code.batched(_add_pair(kernel, sums, pair, halved=pair == pairs % unroll), TEMPORARIES)
    code(f"ldr r0, [sp, #{SUMS}]", f"ldr r1, [sp, #{CHUNK}]")
    code(f"ldr r2, [sp, #{SUMS_END}]", f"ldr r3, [sp, #{BIASES}]")
    code(*(f"asr {each}, {each}, #4" for each in sums if kernel.lane_shift))
    if kernel.sums_type == HALFWORD:
        for each in sums:
            code(f"ssat {each}, #{kernel.sum_bits}, {each}", f"strh {each}, [r0], #2")
    else:
        code(f"stm r0!, {listed(sums)}")
    code(f"str r0, [sp, #{SUMS}]", f"adds r1, #{4 * len(sums) // kernel.fields}")
    code("cmp r0, r2", f"bne {head}", "return")
    return code.as_function(COUNTS + 4 * (pairs + odd))
