# @package _global_
# `auto`, where short sounds are also learnt longer, shorter, darker and brighter.
defaults:
  - auto@model
augment:
  decay: 2.5
  tilt_db: 5
