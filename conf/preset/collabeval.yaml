# @package _global_
# CollabEval's set-up: three rounds of discussion, 1,000 items a source, and every comparison.
# Name the panel in debaters.model, and a stronger final judge in judge.model.
data:
  limit: 1000
debate:
  n: 4
  rounds: 4
judge:
  policies: [all]
