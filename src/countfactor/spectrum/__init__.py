"""What the singular values of a matrix say: its rank, and the matrix without its noise."""
