"""Text as people read it: figures, progress, and the layout of generated code."""
