weights: uniform
