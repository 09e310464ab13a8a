"""Decoders that learn on the implant from right-or-wrong feedback. None of this needs torch.

`rules` holds the learners, `features` what comes before them, `study` the scoring protocol and
`deploying` the way to firmware. `loop` closes the loop, and needs Gymnasium.
"""

from implantc.learning.pipeline import learn
from implantc.learning.synthetic import izhikevich

__all__ = ["izhikevich", "learn"]
