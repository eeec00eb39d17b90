"""The files that hold a bag's messages, each read as far as it is whole."""
