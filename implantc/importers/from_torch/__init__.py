"""torch and snntorch modules, and their saved weights. `modules` is the way in."""
