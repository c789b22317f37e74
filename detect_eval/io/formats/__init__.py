"""Recognising annotation formats and reading them: a module for each, and what they share."""
