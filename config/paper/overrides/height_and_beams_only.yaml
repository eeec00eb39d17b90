# The augmentation as the paper's text has it.
augmentation: {flip: 0, jitter_m: 0}
