"""Decoders that start afresh in every bin, from sums over a sliding window."""
