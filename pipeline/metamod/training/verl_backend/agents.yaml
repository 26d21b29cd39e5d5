- name: decision
  _target_: metamod.training.verl_backend.agent_loop.DecisionLoop
