"""Kernels for products with a constant matrix. Each is exact for every input that can occur.

A kernel is a weight layout, portable C over that layout, and assembly where that is faster.
"""
