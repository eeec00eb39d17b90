# DeltaFlow on Waymo alone.
extends: [parts/deltaflow.yaml, overrides/waymo_only.yaml]
output: runs/deltaflow_waymo
