# SSF on Waymo alone.
extends: [parts/ssf.yaml, overrides/waymo_only.yaml]
output: runs/ssf_waymo
