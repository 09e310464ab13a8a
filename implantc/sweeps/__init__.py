"""Energy against accuracy: `sweeping.sweep` makes builds, and `comparing.compare` reads them.

Both end in a `fronts.Frontier`, which `outputs` writes. Only the sweep needs torch and Optuna.

    space -> steps -> search (with its surrogate) -> running (on workers) -> study
"""
