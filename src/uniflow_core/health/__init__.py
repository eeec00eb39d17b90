"""The self-check of each result, and the check of a device."""
