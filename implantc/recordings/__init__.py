"""Recordings: binned neural inputs with optional labels, from files, arrays or a generator.

A module of `formats` lists a file's `variables`, `interpreting` finds the spikes, behaviour and
time among them, and `assembling` checks those into a `Recording`. `loading` runs the three.

Importing this package loads numpy and no other heavy library. A format's own library is imported
when a file of that format is read.
"""

from implantc.options.shared import DEFAULT_SPLIT
from implantc.recordings.assembling import from_arrays
from implantc.recordings.loading import load_recording
from implantc.recordings.public import NEUROBENCH_RECORDINGS, download
from implantc.recordings.recording import Recording, Split
from implantc.recordings.resampling import rebin
from implantc.recordings.selection import align_event
from implantc.recordings.synthetic import synthetic_reaching

__all__ = [
    "DEFAULT_SPLIT",
    "NEUROBENCH_RECORDINGS",
    "Recording",
    "Split",
    "align_event",
    "download",
    "from_arrays",
    "load_recording",
    "rebin",
    "synthetic_reaching",
]
