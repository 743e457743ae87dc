format: ssv2
flip: true  # a flip also exchanges the three pairs of left and right classes
