"""Energy against accuracy: `sweeping.sweep` makes builds, and `comparing.compare` reads them.

    sweeping -> searching/ -+
                            +-> findings (builds, ranked by fronts) -> presenting/ -> frontier
    comparing --------------+

Only `searching` needs torch and Optuna.
"""
