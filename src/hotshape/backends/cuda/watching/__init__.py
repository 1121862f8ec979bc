"""Watching a running program through the preloaded runtime: its calls, its GPU time and its steps."""
