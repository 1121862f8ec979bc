"""Ask-and-tell strategies over a space. Nothing here reads a clock or does I/O."""
