"""The families of candidates that compete for a GEMM. `catalogue.py` lists them."""
