"""Decoders that learn on the implant from right-or-wrong feedback. None of this needs torch.

    preparing -> features, smoothing -> rules -> study -> deploying -> reporting
    (classes)    (what a rule sees)              (scores)  (firmware)

`pipeline` runs these in order. `synthetic` and `saving` make recordings to try them on. `loop`
closes the loop, and needs Gymnasium.
"""

from implantc.learning.pipeline import learn
from implantc.learning.synthetic import izhikevich

__all__ = ["izhikevich", "learn"]
