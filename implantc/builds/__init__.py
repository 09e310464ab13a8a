"""A compiled decoder: its firmware, the ways to run it, and its folder. None of it needs torch."""

from implantc.builds.decoder import Build, assemble
from implantc.builds.loading import load_build
from implantc.builds.settings import Interface, Settings
from implantc.builds.stream import Stream

__all__ = ["Build", "Interface", "Settings", "Stream", "assemble", "load_build"]
