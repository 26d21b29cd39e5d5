# @package _global_
# GPUs with vLLM and an ungated 7B model. Training sizes itself, from LoRA on one 48 GB GPU to all weights on many nodes.
data:
  train: [gsm8k, mmlu]
  test: [gsm8k, math500, strategyqa, mmlu, amc]
  limit: 2000
debaters:
  backend: vllm
  model: Qwen/Qwen2.5-7B-Instruct
  concurrency: 256
moderator:
  backend: vllm
  model: Qwen/Qwen2.5-7B-Instruct
  concurrency: 256
