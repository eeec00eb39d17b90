stores: [{path: data/nuscenes/train, beam_dropout: false}]
validation_stores: [data/nuscenes/val]
