"""Engines that run graphs, programs and machine code, and the power that they imply."""
