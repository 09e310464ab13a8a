"""The bound on low-overhead loops and vector code."""

import numpy as np
import pytest

from implantc.simulator.bound import worst_case
from implantc.support.errors import InternalError
from implantc.targets.cores import CORTEX_M55
from tests.bound.builds import image_of, slowest

ABOVE = """#include <arm_mve.h>
extern const int16_t table[2048];
static __attribute__((noinline)) int sum(const int16_t *values, int count)
{ int total = 0; while (count--) total += *values++; return total; }"""
TABLE = "const int16_t table[2048] __attribute__((aligned(16))) = {1, 2, 3};"
INPUTS = np.repeat([[0], [1], [7], [254], [255]], 320, axis=1)


def assembly(code):
    """r0 and r1 are `in` and `table`, and 32 bytes of stack lie just below the saved LR."""
    return f"""__asm__ volatile("mov r0, %0; mov r1, %1; push {{r4, lr}}; sub sp, #32; {code};"
        "add sp, #32; pop {{r4, lr}}" : : "r"(in), "r"(table)
        : "r0", "r1", "r2", "r3", "q0", "q1", "q2", "cc", "memory");"""


EXACT = {
    "counted": "movs r2, #50; dls lr, r2; 1: vldrb.u8 q0, [r1], #16; vmlava.u8 r2, q0, q1;"
    "le lr, 1b",
    "count_from_data": "ldrb r2, [r0]; wls lr, r2, 2f; 1: vadd.i16 q0, q0, q1; le lr, 1b; 2:",
    "tail": "movs r2, #99; dlstp.16 lr, r2; 1: vldrh.u16 q0, [r1], #16; letp lr, 1b",
    "tail_from_data": "ldrb r2, [r0]; wlstp.8 lr, r2, 2f; 1: vldrb.u8 q0, [r0], #16;"
    "letp lr, 1b; 2:",
    "nested": "movs r3, #9; 2: movs r2, #21; dlstp.32 lr, r2; 1: vmul.i32 q0, q0, q1; letp lr, 1b;"
    "subs r3, #1; bne 2b",
    "selected_count": "ldrb r2, [r0]; movs r3, #20; cmp r2, r3; csel r2, r2, r3, lo;"
    "wls lr, r2, 2f; 1: nop.w; le lr, 1b; 2:",
    "gather": "vldrb.u16 q1, [r0]; vldrh.u16 q0, [r1, q1, uxtw #1]; vaddv.u16 r2, q0",
    "tail_fills_the_stack": "add r3, sp, #10; movs r2, #11; dlstp.16 lr, r2;"
    "1: vstrh.16 q0, [r3], #16; letp lr, 1b",
    "predicate_fills_the_stack": "movs r2, #3; vctp.32 r2; vpst; vstrwt.32 q0, [sp, #20]",
    "offsets_into_the_stack": "movs r2, #0; vidup.u32 q1, r2, #8; mov r3, sp;vstrw.32 q0, [r3, q1]",
}
COMPILED = {
    "dot": "int dot = 0; for (int i = 0; i < 300; i++) dot += in[i] * table[i]; out[0] = dot;",
    "buffer": """int16_t values[37]; for (int i = 0; i < 37; i++) values[i] = in[i] * table[i] >> 3;
        out[0] = sum(values, 37);""",
    "predicated": """int16_t values[45];
        for (int i = 0; i < 45; i += 8)
            vstrhq_p_s16(values + i, vldrhq_z_s16(table + i, vctp16q(45 - i)), vctp16q(45 - i));
        out[0] = sum(values, in[0] > 45 ? 45 : in[0]);""",
    "look_up": "int total = 0; for (int i = 0; i < 99; i++) total += table[in[i]]; out[0] = total;",
}


def cycles_and_bound(body, **options):
    image = image_of(body, CORTEX_M55, above=ABOVE, tables=TABLE, **options)
    return slowest(image, INPUTS), worst_case(image, "decoder_step", "decoder").cycles


@pytest.mark.parametrize("name", EXACT)
def test_the_bound_of_a_vector_loop_is_its_slowest_run(name):
    cycles, bound = cycles_and_bound(assembly(EXACT[name]))
    assert cycles <= bound <= cycles + 2


@pytest.mark.parametrize("cc", ["clang", "gcc"])
@pytest.mark.parametrize("name", COMPILED)
def test_vectorised_c_stays_within_its_bound(name, cc):
    flash = {"wait_states": 3, "line_bytes": 16, "prefetch": True} if cc == "gcc" else {}
    cycles, bound = cycles_and_bound(COMPILED[name], cc=cc, level="-O3", **flash)
    assert cycles <= bound <= (2.5 if flash else 1.15) * cycles


def test_a_store_that_may_reach_the_return_address_has_no_bound():
    body = assembly("ldrb r2, [r0]; vctp.32 r2; vpst; vstrwt.32 q0, [sp, #36]")
    image = image_of(body, CORTEX_M55, above=ABOVE, tables=TABLE)
    with pytest.raises(InternalError, match="may go anywhere"):
        worst_case(image, "decoder_step", "decoder")
