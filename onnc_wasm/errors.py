"""The exception that every refusal derives from."""


class Error(Exception):
    """A refusal whose message is complete: the command line prints it and exits with 1."""
