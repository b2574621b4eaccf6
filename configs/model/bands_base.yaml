# @package _global_
# For a GPU, and an hour of audio or more.
defaults:
  - bands_small
model:
  width: 512
  depth: 10
  expansion: 4
train:
  example_seconds: 48
  learning_rate: 2e-3
