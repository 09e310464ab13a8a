"""Energy against accuracy: a `sweep` makes builds, and a `comparison` reads them.

    sweep -> search/ -+
                      +-> findings (builds, ranked by fronts) -> views/ -> frontier
    comparison -------+

Only `search` needs torch.
"""
