"""Headers and cache files."""
