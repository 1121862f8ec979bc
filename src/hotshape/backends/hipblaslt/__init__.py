"""AMD GPUs, through the program hipblaslt-bench."""
