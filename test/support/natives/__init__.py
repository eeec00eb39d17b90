"""Simulated drives, written in the datasets' own formats by code that shares nothing with the readers."""
