"""Armv8.1-M with Helium's integer vectors.

q, n and m are vector registers unless a decoder says otherwise, z is log2 of the element's bytes,
u means unsigned and t the top halves of the lanes. Several patterns are holes in later ones.
"""

from implantc.simulator.cores.thumb.helium import arithmetic, moves, scalar, transfers

GROUPS = scalar.encodings, moves.encodings, transfers.encodings, arithmetic.encodings
