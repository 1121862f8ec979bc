"""NVIDIA GPUs: capture, the GEMM search, and deployment through the preloaded runtime."""
