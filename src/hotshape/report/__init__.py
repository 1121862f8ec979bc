"""Showing results and progress. Nothing here changes them."""
