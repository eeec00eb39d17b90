# Flow4D on Waymo alone.
extends: [parts/flow4d.yaml, overrides/waymo_only.yaml]
output: runs/flow4d_waymo
