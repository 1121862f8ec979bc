"""cuBLASLt's whole configuration space and our own kernel families, as plans."""
