"""The size and cost of a fit, as pure functions."""
