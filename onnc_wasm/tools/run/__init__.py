"""Runs a model on a user's files: reads them as its inputs, compiles for them, and reports."""
