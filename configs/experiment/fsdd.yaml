# @package _global_
# Spoken digits in ten minutes on two CPU cores.
defaults:
  - override /dataset: fsdd
# Milder compression and lower noise sharpen the harmonics, and so keep voices apart.
model:
  exponent: 0.35
diffusion:
  noise_mean: 1.2
  sigma_max: 100
  sigma_min: 0.1
  sigma_few: 12
train:
  name: fsdd
  max_minutes: 10
  iters_per_ckpt: 2000
# Guidance makes digits clearer, and autoguidance restores their variety.
generate:
  steps: 12
  guidance: 3
  guidance_max_sigma: 12
  autoguidance: 1.5
