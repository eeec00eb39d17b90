# SSF under UniFlow: the union, with augmentation.
extends: [ssf_union.yaml, parts/augmentation.yaml]
output: runs/ssf
