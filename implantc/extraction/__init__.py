"""Reads any recording: binned ones as `recordings` does, and raw samples through a front end.

`requests` says what is asked for, and `features` fits the front end and runs it over the samples.
"""

from implantc.extraction.verbs import (
    from_samples,
    inspect,
    load_recording,
    synthesize_broadband,
)

__all__ = ["from_samples", "inspect", "load_recording", "synthesize_broadband"]
