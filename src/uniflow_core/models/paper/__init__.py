"""The four networks of the UniFlow paper, and the importer of their published checkpoints."""
