"""Fixed budgets of kernel instances for a build, as Composable Kernel uses them."""
