# The shipped model's first stage. `make model` simulates the stores, runs this, and then the other three stages.
stores: [data/sim-train]
validation_stores: [data/sim-val]
validation_sweeps: 240
output: runs/default

model:
  widths: [32, 48, 64, 96, 96]
  confidence: true
augmentation:
  ground_left: 0.12

steps: 8000
batch_size: 3
processes: 2
learning_rate: 2.0e-3
weight_decay: 0.03
checkpoint_steps: 1000
