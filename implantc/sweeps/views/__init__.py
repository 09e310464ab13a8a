"""Shows findings as a `page`, a `figure`, `tables` and in the `terminal`.

They share their `wording`, and the page and the figure draw the same `plots`.
"""
