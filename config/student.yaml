# A narrow DeltaFlow that learns in minutes on one core. benchmarks/adaptation.py gives it its store.
architecture: deltaflow
model:
  frames: 5
  decay: 0.8
  widths: [16, 16, 32, 48, 64, 64, 64, 48, 32, 16]
  blocks: [1, 1, 1, 1, 1, 1, 1, 1]
  grid: {voxel_m: [0.2, 0.2, 0.4], lower_m: [-35.2, -35.2, -5.6], upper_m: [35.2, 35.2, 0.8]}
augmentation: {turn: true, beam_dropout: 0, short_history: 0, pose_noise_m: 0, pose_noise_deg: 0}
loss: deltaflow

steps: 2000
batch_size: 1
learning_rate: 3e-3
checkpoint_steps: 500
