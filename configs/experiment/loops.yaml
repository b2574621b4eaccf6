# @package _global_
# A folder of loops in four beats to the bar, at any tempi.
augment:
  transpose: 2
model:
  representation: beats
  conditioners: [tempo]
  exponent: 0.25
  width: 256
  depth: 4
train:
  max_minutes: 10
  batch_size_per_gpu: 10
generate:
  steps: 16
  guidance: 1
  autoguidance: 1.5
