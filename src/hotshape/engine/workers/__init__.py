"""A supervised process for each device, so that a candidate that crashes or hangs costs only itself."""
