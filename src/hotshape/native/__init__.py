"""C that ships as source and is compiled once into the user's cache."""
