"""The closed loop: a build's machine code steers a cursor, driven by simulated neurons.

Importing this registers the Gymnasium environment "implantc/Cursor-v0".
"""

from implantc.support.errors import import_extra

import_extra("gymnasium", "loop").register("implantc/Cursor-v0", f"{__name__}.task:CursorTask")

from implantc.learning.loop.calibration import cursor_recording  # noqa: E402
from implantc.learning.loop.experiment import close_loop  # noqa: E402
from implantc.learning.loop.neurons import Population  # noqa: E402
from implantc.learning.loop.task import CursorTask  # noqa: E402

__all__ = ["CursorTask", "Population", "close_loop", "cursor_recording"]
