"""Frames and experiments: usage, each, compare, reprice, optimize and their charts."""
