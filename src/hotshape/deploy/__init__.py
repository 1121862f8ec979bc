"""Getting winners into applications."""
