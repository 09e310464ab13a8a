"""The Thumb decoder, for ARMv7E-M with its single-precision FPU and for ARMv6-M.

Field letters follow Arm's manual: d, n, m, t and a are registers, i is an immediate, s sets the
flags and o chooses the operation.
"""

from implantc.simulator.cores.instruction import (
    UNDEFINED,
    Condition,
    Effect,
    Instruction,
    assemble,
)
from implantc.simulator.cores.thumb import control, data, dsp, fpu, load_store, narrow
from implantc.simulator.cores.thumb.lowering import PC, Site

_WIDE = (data.encodings, load_store.encodings, dsp.encodings, control.encodings, fpu.encodings)


def _decode_wide(bits: int, site: Site) -> Effect:
    groups = (control.encodings,) if site.baseline else _WIDE
    effects = (group.decode(bits, site) for group in groups)
    return next((effect for effect in effects if effect is not UNDEFINED), UNDEFINED)


def decode(code: bytes, address: int, it_state: int, *, baseline: bool) -> Instruction:
    """Decode the instruction that `code` starts with. The `baseline` is ARMv6-M."""
    site = Site(address, in_it=it_state != 0, baseline=baseline)
    first = int.from_bytes(code[:2], "little")
    size = 4 if first >= 0xE800 else 2
    if len(code) < size:
        effect = UNDEFINED
    elif size == 2:
        effect = narrow.encodings.decode(first, site)
    else:
        effect = _decode_wide(first << 16 | int.from_bytes(code[2:4], "little"), site)
    # Decoders replace each legal use of the PC, so any that is left is UNPREDICTABLE.
    if any(PC in (step.d, step.a, step.b, step.c) for step in effect.operations):
        effect = UNDEFINED
    condition = Condition(min(it_state >> 4, 14)) if it_state else effect.condition
    advanced = it_state & 0xE0 | it_state << 1 & 0x1F if it_state & 7 else 0
    return assemble(
        address,
        size,
        effect,
        Condition.ALWAYS if condition is None else condition,
        effect.it_state or advanced,
    )
