"""The results file of PyTorch's TunableOp, as far as it is the same on CUDA and ROCm."""
