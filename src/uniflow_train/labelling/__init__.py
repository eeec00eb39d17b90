"""`label`: recordings into a store of model-labelled scenes."""
