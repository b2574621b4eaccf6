# @package _global_
# Any folder of audio. The model, rate, channels, segment length and labels suit themselves to it.
defaults:
  - override /model: auto
train:
  max_minutes: 10
  batch_size_per_gpu: 8
