stores: [data/truckscenes/train]
validation_stores: [data/truckscenes/val]
