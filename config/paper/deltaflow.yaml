# DeltaFlow under UniFlow: the union, with augmentation.
extends: [deltaflow_union.yaml, parts/augmentation.yaml]
output: runs/deltaflow
