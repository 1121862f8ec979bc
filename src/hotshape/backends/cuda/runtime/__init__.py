"""The C that runs plans. It ships as source, and is compiled once into the user's cache."""
