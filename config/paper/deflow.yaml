# DeFlow as published: on Argoverse 2 alone, without augmentation.
extends: [parts/deflow.yaml, overrides/av2_only.yaml]
output: runs/deflow
