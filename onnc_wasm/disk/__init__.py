"""Writing files so that a crash or a race loses nothing."""
