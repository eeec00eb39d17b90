"""`adapt`: fine-tuning on recordings that have no labels."""
