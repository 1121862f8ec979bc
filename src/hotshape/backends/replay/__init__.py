"""Recorded spaces in place of a device, for developing and judging searches."""
