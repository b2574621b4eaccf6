# @package _global_
# From half an hour on a CPU.
defaults:
  - bands_small
model:
  width: 256
  depth: 6
