# @package _global_
# A panel for two CPU cores. It is a smoke test: models this small often give no verdict, and are inaccurate.
data:
  limit: 8
  validation: 0.2
debaters:
  model: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
  dtype: bfloat16
  temperature: 0.5
  max_tokens: 20
debate:
  rounds: 2
judge:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  # max_tokens=20 is too short for reasons.
  closing: "What is your verdict? Reply with {form} only."
moderator:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  view: digest
  max_prompt_tokens: 1024
  max_tokens: 16
train:
  steps: 4
  batch: 4
  learning_rate: 2.0e-5
  checkpoint_every: 4
  warm: {enabled: true, steps: 14, batch: 2, learning_rate: 2.0e-4}
  heldout: {enabled: false}
