# A narrow two-frame DeltaFlow on coarse voxels, which learns in minutes on one core.
# benchmarks/transfer_study.py gives it its stores.
architecture: deltaflow
model:
  grid: {voxel_m: [0.3, 0.3, 0.8], lower_m: [-38.4, -38.4, -3.2], upper_m: [38.4, 38.4, 9.6]}
  frames: 2
  widths: [16, 16, 16, 32, 32, 32, 32, 32, 16, 16]
  blocks: [1, 1, 1, 1, 1, 1, 1, 1]
augmentation: {turn: false, beam_dropout: 0, short_history: 0, pose_noise_m: 0, pose_noise_deg: 0}

loss: deltaflow
steps: 4000
batch_size: 1
learning_rate: 8e-3
checkpoint_steps: 1000
