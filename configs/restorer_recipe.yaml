# What the experiments that restore audio share.
dataset:
  channels: 1
  crop: random
  normalize: false
  standardize: false
model:
  representation: masks
  width: 128
  depth: 3
train:
  max_minutes: 10
  batch_size_per_gpu: 8
  learning_rate: 6e-3
  iters_per_ckpt: 2000
  iters_per_logging: 100
generate:
  steps: 1
  sampler: ddim
