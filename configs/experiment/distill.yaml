# @package _global_
# A model that samples in two steps or one, from train.init_from. It takes that run's data and guidance.
model:
  distilled: true
train:
  max_minutes: 10
  learning_rate: 2e-3
  warmup_iters: 20
  validation_size: 16
generate:
  steps: 2
  sampler: ddim
