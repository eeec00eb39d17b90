extends: common.yaml
architecture: flow4d
learning_rate: 1e-3
epochs: 15
batch_size: 8
processes: 4
