"""The session and its parts: scheduling, search, measuring, workers, and the policy for token ranges."""
