# Waymo, Argoverse 2 and nuScenes. Turn the list to favour another.
weights: [90, 5, 5]
