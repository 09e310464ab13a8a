"""The assembler layer, for hand-written kernels and compiled loops alike.

instructions -> scheduling            -> function               -> listing
(the data)      (order and registers)    (names, labels, stack)    (inline assembly)
"""
