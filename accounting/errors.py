"""The error that a user can mend."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message is one line with the cause and the mend."""


class FlagAdvice(UserError):
    """A mistake whose mend is a command-line flag. `without_flags` says it to someone who has only a form."""

    def __init__(self, message: str, without_flags: str) -> None:
        super().__init__(message)
        self.without_flags = without_flags
