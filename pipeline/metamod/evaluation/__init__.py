"""What `metamod eval` does: every policy on every test set. Training scores its checkpoints the same way."""
