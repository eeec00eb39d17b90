"""The model for planar scanners: geometric, with no weights."""
