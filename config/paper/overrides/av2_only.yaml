stores: [data/av2/train]
validation_stores: [data/av2/val]
