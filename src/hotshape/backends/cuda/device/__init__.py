"""One GPU, whatever runs on it: the driver, NVRTC, and the one timer."""
