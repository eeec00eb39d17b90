augmentation: {height_shift: 0, beam_dropout: 0, flip: 0, jitter_m: 0}
