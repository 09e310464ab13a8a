"""Our own decoders, `lean` and `lean-max`, which are designed around the firmware's cycles."""
