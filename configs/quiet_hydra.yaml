# Jobs name and fill their own folders.
hydra:
  output_subdir: null
  sweep:
    subdir: .
