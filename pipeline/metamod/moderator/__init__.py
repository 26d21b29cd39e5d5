"""The moderator's prompt, decisions, labels and reward, and the registry of all stopping policies."""
