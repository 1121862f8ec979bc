"""The back end for kernels that are compiled from source: C, CUDA, host templates and Triton."""
