"""One winner for a range of token counts: tune representatives, then check each winner around its own."""
