"""Prompt any model from a notebook, and know what it costs."""
