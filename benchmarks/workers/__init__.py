"""The programs that do the timed work, each in a process of its own."""
