"""The instructions that multiply packed weights and separate their rows, for kernels to share."""

from implantc.firmware_gen.kernels.packing import CORRECTION, Packing


def accumulate(packing: Packing, word: str, sums: list[str], *, first: bool = False) -> list[str]:
    """Add a word times `pair` to the sums, or if `first`, start them. Nibbles need `spare`."""

    def mac(row: int, lane: str = word) -> str:
        operands = f"{sums[row]}, {lane}, pair"
        return f"smuad {operands}" if first else f"smlad {operands}, {sums[row]}"

    high = f"sxtb16 {word}, {word}, ror #8"
    if packing.bits == 4:
        low_nibbles = f"and spare, {word}, #0x000f000f"
        return [mac(1), low_nibbles, mac(0, "spare"), high, mac(3), low_nibbles, mac(2, "spare")]
    return [mac(0), high, mac(1)] if packing.bits == 8 else [mac(0)]


def separate(packing: Packing, sums: list[str]) -> list[str]:
    """`total` must hold sum(x)."""
    lines = []
    for step in packing.separations(len(sums)):
        target = sums[step.target]
        if step.source is None:
            lines.append(f"asr {target}, {target}, #{step.bits}")
            continue
        corrects = step.source == CORRECTION
        source = "total" if corrects else sums[step.source]
        bits = step.bits + corrects * (packing.bits - 1)
        lines.append(f"sub {target}, {target}, {source}" + (f", lsl #{bits}" if bits else ""))
    return lines
