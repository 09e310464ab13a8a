"""Worst-case cycles and stack of a compiled decoder, derived from its machine code.

docs/bound.md gives the method and what it assumes.

flow (blocks and loops) -> analysis (paths) -> loops (induction)
                           words, vectors, accesses, conditions (instructions) -> state -> forms
"""

from implantc.simulator.bound.analysis import WorstCase, worst_case

__all__ = ["WorstCase", "worst_case"]
