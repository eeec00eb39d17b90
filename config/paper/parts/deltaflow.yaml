extends: common.yaml
architecture: deltaflow
# OpenSceneFlow's command names 2e-3, but its code never reads that setting.
learning_rate: 2e-4
schedule: cosine
warm_up: 0.1
epochs: 20
batch_size: 2
processes: 8  # The UniFlow paper's machine. OpenSceneFlow's command has ten.
