# The shipped model. `make model` simulates the two stores and then runs this.
stores: [data/sim-train]
validation_stores: [data/sim-val]
output: runs/default

steps: 6000
batch_size: 2
processes: 2
learning_rate: 2.0e-3
weight_decay: 0.03
checkpoint_steps: 500
