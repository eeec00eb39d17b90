# The default network from scratch, narrowed so that it learns in minutes on one core.
# benchmarks/cross_domain.py gives it its stores.
model:
  widths: [16, 24, 32, 48]
  range_m: 50
augmentation: {turn: false, beam_dropout: 0, short_history: 0, pose_noise_m: 0, pose_noise_deg: 0}

steps: 1200
batch_size: 1
learning_rate: 4e-3
checkpoint_steps: 600
