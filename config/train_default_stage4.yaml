# The shipped model: the third stage's weights, trained on with masts and the simulator's variety, among earlier kinds.
extends: train_default_stage3.yaml
initial_weights: runs/stage3/model.safetensors
stores: [data/sim-variety, data/sim-masts, data/sim-again, data/sim-again-boxy, data/sim-again-wet]
validation_stores: [data/sim-val-hazards, data/sim-val-variety, data/sim-val-masts]
validation_sweeps: 30
output: runs/stage4

augmentation:
  merged_lidars: 0.25

steps: 2400
loader_workers: 0
learning_rate: 5.0e-4
checkpoint_steps: 200
seed: 3
