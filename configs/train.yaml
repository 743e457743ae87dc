# The keys and their defaults are the fields of nlvideo.engine.config.TrainConfig.
defaults:
  - train_defaults
  - quiet_hydra
  - data: folder
  - experiment: null
  - ablation: null
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
