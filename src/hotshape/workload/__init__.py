"""Readers for the files that record a program's GEMM calls, and the merged workload that they yield."""
