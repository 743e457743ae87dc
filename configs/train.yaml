# The keys and their defaults are the fields of nlvideo.training.config.TrainConfig.
defaults:
  - nlvideo_train
  - data: folder
  - experiment: null
  - ablation: null
  - _self_
