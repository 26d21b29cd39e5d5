# @package _global_
# Beyond the paper; see docs/lookahead.md. Combine it with another preset: preset=[demo,lookahead].
reward:
  lookahead: true
train:
  objective: exact
  schedule: cosine
  calibrate: true
eval:
  policies: [single, vote@0, vote, consensus, logistic, moderator, oracle]
