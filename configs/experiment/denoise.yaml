# @package _global_
# Takes noise off, from clean recordings and, if you have any, recordings of noise.
defaults:
  - /restorer_recipe@_here_
model:
  damage: [noise]
