"""Small C functions in the shape of a decoder, and the slowest calls that can be found of one."""

import numpy as np

from implantc.firmware_gen import Sources, link
from implantc.simulator.cores import Firmware, load_image
from implantc.targets.cores import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M33, CORTEX_M55
from implantc.targets.flash import Flash
from tests.needs import tool

ARM_CORES = (CORTEX_M4, CORTEX_M0PLUS, CORTEX_M33, CORTEX_M55)
HEADER = """#include <stdint.h>
typedef struct { uint32_t words[16]; } decoder_state;
void decoder_reset(decoder_state *state);
void decoder_step(decoder_state *state, const uint8_t *in, volatile int16_t *out);
"""


def compiler(name):
    """What `link` takes for "clang" or "gcc"."""
    return tool("arm-none-eabi-gcc") if name == "gcc" else None


def image_of(body, core, *, above="", tables="", cc="clang", level="-O2", **flash):
    """`tables` is compiled on its own, so that the compiler cannot fold what is in it."""
    step = f"""#include "decoder.h"
        {above}
        void decoder_reset(decoder_state *state) {{}}
        void decoder_step(decoder_state *state, const uint8_t *in, volatile int16_t *out)
        {{ {body} }}"""
    files = {"decoder.h": HEADER, "decoder.c": step, "tables.c": f'#include "decoder.h"\n{tables}'}
    elf = link(Sources("decoder", files, {}, ("step",)), core, cc=compiler(cc), level=level)
    return load_image(elf, core, Flash(**flash))


def slowest(image, inputs, outputs=1):
    """The most cycles of any of these bins, at any alignment."""
    inputs = np.array(inputs, np.uint8)
    runs = (Firmware(image, "decoder", skew).run(inputs, outputs) for skew in range(4))
    return max(run.cycles.max() for run in runs)


def _openers(channels, random):
    """Every count on every channel; lists that fill early, late or not quite; random densities."""
    places = np.arange(channels)
    for count in (1, 2, 3, 8, 255):
        for active in np.unique(np.linspace(0, channels, 24).astype(int)):
            sparse = random.permutation(places) < active
            for chosen in (places < active, places[::-1] < active, sparse):
                yield count * chosen
                yield np.where(places >= channels - 4, 255, count * chosen)
    for share in random.random(100):
        yield random.integers(0, 256, channels) * (random.random(channels) < share)


def search(image, channels, outputs, *, rounds, seed=0):
    """The most cycles found by evolving (state, bin) pairs: only real runs count.

    A bin is held for a few steps, which lets it drive the state too. States are those reached
    from reset, and the input lies at an odd address or an even one.
    """
    random, worst = np.random.default_rng(seed), 0
    for skew in (0, 1):
        firmware = Firmware(image, "decoder", skew)

        def scored(state, counts, firmware=firmware):
            firmware.state = state
            cycles = firmware.run(np.tile(counts.astype(np.uint8), (2, 1)), outputs).cycles
            return int(cycles.max()), counts, state, firmware.state

        start = firmware.state
        best = [scored(start, counts) for counts in _openers(channels, random)]
        for _ in range(rounds):
            best = sorted(best, key=lambda each: -each[0])[:8]
            for _, counts, *states in list(best):
                changed = random.random(channels) < random.choice([1.5, 6, 24]) / channels
                mutant = np.where(changed, random.choice([0, 1, 2, 255], channels), counts)
                best.append(scored(states[random.integers(2)], mutant))
        worst = max(worst, *(each[0] for each in best))
    return worst
