"""Building, checking and timing a user's kernel, in a worker."""
