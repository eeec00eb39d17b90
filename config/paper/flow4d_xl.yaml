# Flow4D-XL under UniFlow: three times as wide.
extends: flow4d.yaml
output: runs/flow4d_xl
model: {width: 48}
learning_rate: 5e-4
epochs: 18
batch_size: 2
processes: 8
