# A narrow version of the default network, which learns in minutes on a CPU.
# docs/guides/training.md simulates its stores, and runs the result.
stores: [data/quick/train]
validation_stores: [data/quick/val]
validation_sweeps: 20
output: runs/quick

model:
  widths: [16, 24, 32, 48]
  range_m: 50

steps: 600
batch_size: 1
learning_rate: 4.0e-3
checkpoint_steps: 200
