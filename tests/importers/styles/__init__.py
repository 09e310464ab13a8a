"""Decoders as labs write them. `usage` runs each on [bins, channels] as its lab would."""

from tests.importers.styles import borrowed, sequences, spiking, stepping, windows
from tests.importers.styles.base import STYLES

__all__ = ["STYLES", "borrowed", "sequences", "spiking", "stepping", "windows"]
