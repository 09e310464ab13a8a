"""A compiled decoder: its firmware, the ways to run it, and its folder. None of it needs torch."""

from implantc.builds.build import Build, load_build
from implantc.builds.evaluation import evaluate
from implantc.builds.interface import Interface
from implantc.builds.settings import Settings

__all__ = ["Build", "Interface", "Settings", "evaluate", "load_build"]
