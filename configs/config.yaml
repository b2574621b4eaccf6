# Later entries win. Every key, with its default and its limits, is declared in schema.py.
defaults:
  - dataset: folder
  - mel: null
  - model: frame_small
  - diffusion: flow
  - experiment: quickstart
  - _self_
