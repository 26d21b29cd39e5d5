"""Execution and storage: the Ray session, replicas, stage directories, the console and W&B."""
