# Training chooses among frame_small and the bands_ models, by the data, device and budget.
defaults:
  - frame_small
auto: true
