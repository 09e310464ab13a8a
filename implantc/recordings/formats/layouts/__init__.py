"""How data is arranged within a file: as a table, as lines of text, or as one lab publishes it."""
