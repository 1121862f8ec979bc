"""The result folder: an SQLite log of everything measured, and the result files made from it."""
