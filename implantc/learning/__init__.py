"""Decoders that learn on the implant from right-or-wrong feedback. None of this needs torch.

    study_inputs -> features, leaky_average -> rules -> study -> deployment -> study_report
    (classes)       (what a rule sees)                  (scores) (firmware)

`implantc.learn` runs these in order. `synthetic` makes recordings to try them on. `loop` closes the
loop, and needs Gymnasium.
"""

from implantc.learning.synthetic import izhikevich

__all__ = ["izhikevich"]
