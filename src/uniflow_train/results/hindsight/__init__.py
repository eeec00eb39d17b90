"""Estimating a recording from its later sweeps as well as its earlier ones."""
