"""Fits the tracker that follows drift on the device, and realigns a decoder on the host."""

from implantc.tracking.fitting import with_tracker

__all__ = ["with_tracker"]
