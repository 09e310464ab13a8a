"""Engines that run graphs, programs and machine code, and the hardware they model."""
