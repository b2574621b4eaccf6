# @package _global_
# Brings back the highs, from any folder of recordings that have them.
defaults:
  - /restorer_recipe@_here_
model:
  damage: [bandwidth]
