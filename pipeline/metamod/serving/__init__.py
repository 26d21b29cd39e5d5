"""Debates that are decided while they run, and their OpenAI-compatible server."""
