extends: common.yaml
architecture: ssf
learning_rate: 8e-3
epochs: 25
batch_size: 64
processes: 8
best_by: three_way
