"""The numba interpreter. It knows micro-operations, and no instruction set.

It has a folder of its own because its compiled code is cached under a hash of the folder.
"""
