# @package _global_
# A moderator small enough to train on a few CPU cores, for debates from an endpoint or a file.
moderator:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: fast
  view: digest
  max_prompt_tokens: 512
  max_tokens: 32
train:
  steps: 20
  batch: 8
  learning_rate: 2.0e-5
  warm: {enabled: true, steps: 12, batch: 3, learning_rate: 2.0e-4}
  heldout: {limit: 16}
