"""The Thumb decoder, from ARMv6-M to Armv8.1-M, with the single-precision FPU.

Field letters follow Arm's manual: d, n, m, t and a are registers, i is an immediate, s sets the
flags and o chooses the operation.
"""

from implantc.simulator.cores.encodings import Encodings
from implantc.simulator.cores.engine.lanes import EVERY_BYTE
from implantc.simulator.cores.engine.operations import PREDICATE, Op
from implantc.simulator.cores.instruction import (
    UNDEFINED,
    Condition,
    Constant,
    Effect,
    Instruction,
    MicroOp,
    assemble,
)
from implantc.simulator.cores.thumb import (
    armv8m,
    control,
    data,
    dsp,
    fpu,
    helium,
    load_store,
    narrow,
)
from implantc.simulator.cores.thumb.helium.lowering import VPT_SHIFT
from implantc.simulator.cores.thumb.lowering import PC, Site

# Each architecture's 32-bit encodings, in the order in which they are tried.
ARMV6M = (control.encodings,)
ARMV7EM = (data.encodings, load_store.encodings, dsp.encodings, *ARMV6M, fpu.encodings)
ARMV8M = (*ARMV7EM, armv8m.encodings)
HELIUM = (*helium.GROUPS, *ARMV8M)

_ELSE = MicroOp(Op.XOR, PREDICATE, PREDICATE, Constant(EVERY_BYTE))


def _decode_wide(bits: int, site: Site, groups: tuple[Encodings, ...]) -> Effect:
    effects = (group.decode(bits, site) for group in groups)
    return next((effect for effect in effects if effect is not UNDEFINED), UNDEFINED)


def decode(code: bytes, address: int, state: int, *, groups: tuple[Encodings, ...]) -> Instruction:
    """Decode the instruction that `code` starts with. `state` is that of IT and VPT blocks."""
    vpt_mask, it_state = divmod(state, 1 << VPT_SHIFT)
    site = Site(address, it_state != 0, baseline=groups is ARMV6M, in_vpt=vpt_mask != 0)
    first = int.from_bytes(code[:2], "little")
    size = 4 if first >= 0xE800 else 2
    if len(code) < size:
        effect = UNDEFINED
    elif size == 2:
        effect = narrow.encodings.decode(first, site)
    else:
        effect = _decode_wide(first << 16 | int.from_bytes(code[2:4], "little"), site, groups)
    # Decoders replace each legal use of the PC, so any that is left is UNPREDICTABLE.
    steps = (*effect.operations, *effect.otherwise)
    if any(PC in (step.d, step.a, step.b, step.c) for step in steps):
        effect = UNDEFINED
    if vpt_mask and any(step.lanes for step in steps):
        # A set bit with more behind it turns the next instruction from "then" to "else", or back.
        effect = effect._replace(operations=effect.operations + [_ELSE] * (vpt_mask > 8))
        vpt_mask = vpt_mask << 1 & 15
    elif vpt_mask:  # such a block holds only vector instructions
        effect = UNDEFINED
    condition = Condition(min(it_state >> 4, 14)) if it_state else effect.condition
    advanced = it_state & 0xE0 | it_state << 1 & 0x1F if it_state & 7 else 0
    return assemble(
        address,
        size,
        effect,
        Condition.ALWAYS if condition is None else condition,
        effect.it_state or advanced | vpt_mask << VPT_SHIFT,
    )
