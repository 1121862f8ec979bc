"""AMD GPUs: hipBLASLt's solutions, its override file, and TensileLite."""
