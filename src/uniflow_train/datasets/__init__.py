"""Labelled sweeps, and the store that holds them."""
