"""Work out which of a file's variables are spikes, behaviour and time, whatever its format."""
