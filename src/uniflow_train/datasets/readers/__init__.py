"""One module per dataset, named as `convert` takes it, with what they share."""
