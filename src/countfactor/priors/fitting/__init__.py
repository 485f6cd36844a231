"""Maximisers of the marginal likelihood."""
