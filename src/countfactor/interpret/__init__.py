"""What fitted factors mean, and how far they can be trusted."""
