# For the scaling curve. Any other share can be given as scene_fraction=0.5.
scene_fraction: 0.1
