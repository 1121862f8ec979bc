"""Users' kernels: definitions, the built-in primitives, measuring, headers and cache files."""
