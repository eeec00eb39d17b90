"""Scan files, and the stamps and poses that go with them."""
