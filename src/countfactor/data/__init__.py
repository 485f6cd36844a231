"""One validated matrix type, its row blocks, and the readers that fill it."""
