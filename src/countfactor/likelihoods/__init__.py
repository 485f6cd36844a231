"""Per-entry losses, one likelihood in each file."""
