# @package _global_
# A folder of single notes, or a subfolder of them for each instrument.
dataset:
  channels: 1
  crop: onset
  validation_fraction: 0 # Each note is the only one of its pitch.
model:
  representation: harmonics
  conditioners: [pitch]
  exponent: 0.3
  width: 192
  depth: 4
train:
  max_minutes: 10
  batch_size_per_gpu: 16
  iters_per_ckpt: 2000
generate:
  steps: 12
  guidance: 1
