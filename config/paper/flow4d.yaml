# Flow4D under UniFlow: the union, with augmentation.
extends: [flow4d_union.yaml, parts/augmentation.yaml]
output: runs/flow4d
