"""Instruction decoders written as the bit patterns of the architecture manuals."""

import re
from collections.abc import Callable
from typing import NamedTuple

from implantc.simulator.cores.instruction import UNDEFINED, Effect

Decoder = Callable[..., Effect]


class _Encoding(NamedTuple):
    mask: int
    value: int
    fields: list[tuple[str, int, int]]  # letter, lowest bit and width, most significant first
    decoder: Decoder


class Encodings:
    """Patterns that are tried in order. The first that fits decodes the instruction."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.patterns: list[_Encoding] = []

    def __call__(self, pattern: str) -> Callable[[Decoder], Decoder]:
        """Register a decoder for a pattern such as "0100 1ttt iiii iiii".

        Each letter is passed as the argument of that name, with its bits joined in order. A dash
        is a bit that does not matter.
        """
        bits = pattern.replace(" ", "")
        assert len(bits) == self._width, pattern
        mask = int("".join("1" if bit in "01" else "0" for bit in bits), 2)
        value = int("".join("1" if bit == "1" else "0" for bit in bits), 2)
        runs = re.finditer(r"([a-z])\1*", bits)
        fields = [(run[1], self._width - run.end(), len(run[0])) for run in runs]

        def register(decoder: Decoder) -> Decoder:
            self.patterns.append(_Encoding(mask, value, fields, decoder))
            return decoder

        return register

    def decode(self, bits: int, site: object) -> Effect:
        """Pass the decoder `site`, which says where the instruction stands, and the fields."""
        for mask, value, fields, decoder in self.patterns:
            if bits & mask == value:
                values: dict[str, int] = {}
                for letter, lowest, width in fields:
                    run = bits >> lowest & ((1 << width) - 1)
                    values[letter] = values.get(letter, 0) << width | run
                return decoder(site, **values)
        return UNDEFINED


def sign_extend(value: int, bits: int) -> int:
    return (value ^ 1 << (bits - 1)) - (1 << (bits - 1))
