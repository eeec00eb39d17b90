# The third stage: the second stage's weights, given memory, and trained on with the simulator's hazards.
extends: train_default_stage2.yaml
initial_weights: runs/stage2/model.safetensors
stores: [data/sim-hazards, data/sim-hazards-boxy, data/sim-hazards-wet]
validation_stores: [data/sim-val-hazards]
validation_sweeps: 60
output: runs/stage3

model:
  memory: true
augmentation:
  merged_lidars: 0.4
  tracked: 0.6

steps: 2800
batch_size: 6
processes: 1
loader_workers: 1
learning_rate: 8.0e-4
checkpoint_steps: 400
seed: 2
