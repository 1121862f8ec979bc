"""The jobs of `kernel tune` and `kernel export`, and the files that they write."""
