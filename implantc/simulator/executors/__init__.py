"""numba interpreters for the two IRs. Neither is compiled per model."""

from implantc.simulator.executors.engine import Trace
from implantc.simulator.executors.floating import CLOCK, FloatExecutor
from implantc.simulator.executors.integer import Executor

__all__ = ["CLOCK", "Executor", "FloatExecutor", "Trace"]
