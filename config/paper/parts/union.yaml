# TruckScenes and AevaScenes stay unseen.
stores:
  - data/waymo/train
  - data/av2/train
  - {path: data/nuscenes/train, beam_dropout: false}
weights: proportional
