"""Spiking decoders that stream, and the fused time loop that trains them."""
