# The keys and their defaults are the fields of nlvideo.scoring.config.TestConfig.
defaults:
  - nlvideo_test
  - data: folder
  - _self_
