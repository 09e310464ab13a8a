"""What the emitters of all Thumb instruction sets share."""
