"""What every stage shares: errors, options, safe files, progress, limits and other processes."""
