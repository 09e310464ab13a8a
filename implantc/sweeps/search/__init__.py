"""Makes a sweep's builds.

A trial is a point of the `space`, built by a chain of `steps` and saved in the `study`. The
`runner` keeps workers busy with the trials that the `strategy` picks, with the help of the
`surrogate`. Only `results` reads the test part.
"""
