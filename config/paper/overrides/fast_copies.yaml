# The union, and its copies from `convert --rate 5`, in which everything moves twice as far per frame.
stores:
  - data/waymo/train
  - data/av2/train
  - {path: data/nuscenes/train, beam_dropout: false}
  - data/waymo/train-5hz
  - data/av2/train-5hz
  - {path: data/nuscenes/train-5hz, beam_dropout: false}
