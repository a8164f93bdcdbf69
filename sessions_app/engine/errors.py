class LayoverError(Exception):
    """A verb refused, and changed nothing. The message is fit to show to a person."""


class InvalidInput(LayoverError, ValueError):
    """The arguments are wrong, whatever the state."""


class NotFound(LayoverError, LookupError):
    """No row has that id."""


class Conflict(LayoverError):
    """The row's present state does not allow it."""


class TurnFailure(Exception):
    """Inside a worker: the turn cannot go on, and another try would not help."""
