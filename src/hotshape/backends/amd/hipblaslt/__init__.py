"""Measuring through hipblaslt-bench, and settling the rows of the override file."""
