"""Cross-validation of decoders in firmware.

`folds` cuts the recordings, `runs` builds one decoder on one fold, `results` makes means and
differences of the runs, and `outputs` writes them. `evaluate` joins these.
"""
