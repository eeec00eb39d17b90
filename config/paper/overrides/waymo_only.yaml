stores: [data/waymo/train]
validation_stores: [data/waymo/val]
