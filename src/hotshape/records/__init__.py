"""Frozen records that cross processes or reach the disk, and the one function that totals a result."""
