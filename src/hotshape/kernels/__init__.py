"""What a tuner is: a kernel's definition, its cases and code, and the built-in ones."""
