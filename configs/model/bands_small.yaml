# @package _global_
# Music and other long sounds, in minutes on a laptop CPU.
model:
  backbone: frame
  representation: bands
  exponent: 0.2
  width: 192
  depth: 4
  expansion: 2
train:
  iters_per_ckpt: 600
generate:
  steps: 24
  guidance: 1
  autoguidance: 1.5
