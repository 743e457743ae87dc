"""Checkpoints of other code bases: Caffe2, SlowFast, mmaction2 and pytorchvideo."""
