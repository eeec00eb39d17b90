"""A static map: what a recording saw, without what moved."""
