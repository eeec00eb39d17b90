"""A recording's tracks as tables and a picture, with counts at lines."""
