extends: common.yaml
architecture: deflow
learning_rate: 2e-4
epochs: 15
batch_size: 16
processes: 4
