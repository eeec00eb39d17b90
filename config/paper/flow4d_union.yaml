# Flow4D on the union, without augmentation.
extends: [parts/flow4d.yaml, parts/union.yaml]
output: runs/flow4d_union
