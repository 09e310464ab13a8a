"""What torch and ONNX share: run a model onto a tape, find the step that repeats, and write it.

`trials` finds which of the `forms` the model takes. `algebra`, `products`, `norms`, `sliding` and
`recurrence` record its arithmetic on a `tape`, `alignment` pairs each step with the one before, and
`rolling` writes one as a graph, with `opening` for what differs just after reset. `capture` runs
these in order.
"""
