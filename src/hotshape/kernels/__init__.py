"""Tuning any parameterised kernel: its definition, the tuners that hold one, and their output."""
