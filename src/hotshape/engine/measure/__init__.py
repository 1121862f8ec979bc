"""Verification, sampling, and the statistics that accept or refuse a winner."""
