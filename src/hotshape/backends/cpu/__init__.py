"""A tunable f32 and f64 GEMM in C, against NumPy's BLAS on one pinned core."""
