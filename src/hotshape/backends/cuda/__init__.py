"""cuBLASLt's whole configuration space on NVIDIA GPUs, timed through the C runtime."""
