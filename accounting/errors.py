"""The error that a user can mend."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message is one line with the cause and the mend."""
