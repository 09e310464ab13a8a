"""NIR graphs. `graphs` is the way in."""
