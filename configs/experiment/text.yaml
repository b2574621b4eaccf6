# @package _global_
# Any folder of audio, asked for in words: its captions or names, and words that are measured.
defaults:
  # A kind with one recording then has darker and longer versions too.
  - override /model: auto_varied
model:
  conditioners: [prompt]
train:
  max_minutes: 10
  batch_size_per_gpu: 8
