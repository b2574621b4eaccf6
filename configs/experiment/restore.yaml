# @package _global_
# One model for noise, lost highs, clipping and dropouts.
defaults:
  - /restorer_recipe@_here_
model:
  damage: [noise, bandwidth, clipping, dropouts]
