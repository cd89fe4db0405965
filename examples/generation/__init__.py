"""Chat, transcribe and speak: see docs/examples.md."""
