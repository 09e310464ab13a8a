"""Front ends: from an amplifier's int16 samples to a decoder's inputs. See docs/front-ends.md."""

from implantc.ir.front_end import KINDS, FrontEnd, Recipe
from implantc.signals.attachment import attach, detach, filtered_channels
from implantc.signals.calibration import fit
from implantc.signals.floating import float_features
from implantc.signals.planning import planned
from implantc.signals.stream import FeatureStream, features

__all__ = [
    "KINDS",
    "FeatureStream",
    "FrontEnd",
    "Recipe",
    "attach",
    "detach",
    "features",
    "filtered_channels",
    "fit",
    "float_features",
    "planned",
]
