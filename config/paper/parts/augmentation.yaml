# The paper names the first two. Its code switches flip and jitter on with the height shift.
augmentation:
  height_shift: 0.8
  height_shift_m: [-0.5, 2.0]
  beam_dropout: 0.35
  beam_steps: [2]
  flip: 0.2
  jitter_m: 0.01
