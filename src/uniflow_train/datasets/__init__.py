"""`convert`: public datasets into a store."""
