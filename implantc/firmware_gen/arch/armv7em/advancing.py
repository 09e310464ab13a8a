"""Lets a load or a store of a loop's turn advance its pointer, which saves an addition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from implantc.firmware_gen.assembler.instructions import FORMS, Compound, Virtual, at
from implantc.firmware_gen.assembler.scheduling import Bundle

REACH = 255  # of an offset that is written back, or negative


def _offset(bundle: Bundle, pointer: Virtual) -> int | None:
    match bundle.lines[0].operands:
        case (_, Compound(_, (base, int(offset)))) if base is pointer:
            return offset
    return None


@dataclass
class Advance:
    """`access` moves the pointer on by a stride, and then uses it with no offset."""

    pointer: Virtual
    stride: int
    access: Bundle
    lead: int  # of the pointer over its usual place, at the start of a turn
    is_done: bool = False

    def applied(self, bundle: Bundle) -> Bundle:
        """Give it the bundles of a turn in their order."""
        if (offset := _offset(bundle, self.pointer)) is None:
            return bundle
        address = at(self.pointer, offset - self.lead - self.stride * self.is_done)
        if bundle is self.access:
            address, self.is_done = replace(address, form=FORMS["]!"]), True
        line = replace(bundle.lines[0], operands=(bundle.lines[0].operands[0], address))
        return replace(bundle, lines=[line])


def find_advance(
    pointer: Virtual, stride: int, certain: Sequence[Bundle], others: Sequence[Bundle]
) -> Advance | None:
    """`certain` are the bundles that every turn runs. A load cannot pair through a moving base."""
    offsets = {each: _offset(each, pointer) for each in (*certain, *others)}
    known = {each: offset for each, offset in offsets.items() if offset is not None}
    able = [
        each
        for each, following in pairwise([*certain, None])
        if each in known and not (each.is_load and following in known)
    ]
    if not able or stride > REACH:
        return None
    access = min(able, key=known.__getitem__)
    is_near = known[access] - min(known.values()) <= REACH
    return Advance(pointer, stride, access, known[access] - stride) if is_near else None
