# SSF on the union, without augmentation.
extends: [parts/ssf.yaml, parts/union.yaml]
output: runs/ssf_union
