# SeFlow++'s network at its batch size, but trained on labels, as DeFlow is.
extends: deflow.yaml
model: {frames: 3, gru_steps: 2}
batch_size: 4
output: runs/deflowpp
