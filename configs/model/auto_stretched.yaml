# @package _global_
# `auto`, where short sounds are also learnt faster and slower. Bands have their own transposing.
defaults:
  - auto@model
augment:
  speed: 0.2
