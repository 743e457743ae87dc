# The keys and their defaults are the fields of nlvideo.engine.config.TestConfig.
defaults:
  - test_defaults
  - quiet_hydra
  - data: folder
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
