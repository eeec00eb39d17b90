"""Learning from recordings that have no labels: `label` and `adapt`."""
