"""Reads any recording: binned ones as `recordings` does, and raw samples through a front end.

`requests` says what is asked for, `features` fits the front end and runs it over the samples, and
`models` joins it to a model. Only `verbs` is quick to import.
"""

from implantc.extraction.verbs import (
    from_samples,
    inspect,
    load_recording,
    synthesize_broadband,
)

__all__ = ["from_samples", "inspect", "load_recording", "synthesize_broadband"]
