"""An annotated bag as files that other tools read."""
