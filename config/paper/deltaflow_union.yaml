# DeltaFlow on the union, without augmentation.
extends: [parts/deltaflow.yaml, parts/union.yaml]
output: runs/deltaflow_union
