"""New kernels for hipBLASLt through its generator, TensileLite: write configs, run them, merge the gains."""
