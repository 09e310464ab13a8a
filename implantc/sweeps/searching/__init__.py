"""Makes a sweep's builds.

A trial is a point of the `space`, built by a chain of `steps` and saved in the `study`. `running`
keeps the `workers` (whose own side is `serving`) busy with the trials that `choosing` picks, with
the help of `proposals` and the `surrogate`. Only `concluding` reads the test part.
"""
