"""What can go wrong, by what a caller can do next."""


class TarnError(Exception):
    """The base of Tarn's errors. A message names the cause, the place and any remedy."""


class InvalidError(TarnError, ValueError):
    """Bad input. The same call will fail again."""


class UnsupportedError(TarnError):
    """Valid Paimon that Tarn does not handle."""


class NotFoundError(TarnError, LookupError):
    """There is no such table, file, tag or consumer."""


class AlreadyExistsError(TarnError):
    """The name is taken."""


class ConflictError(TarnError):
    """Another commit got in the way. Nothing changed, and the work may be redone."""


class AlreadyCommittedError(ConflictError):
    """This work has landed before. Redoing it would apply it twice."""


class ExpiredError(TarnError):
    """The snapshot is no longer retained."""


class CorruptError(TarnError):
    """A stored file is damaged."""


class StorageError(TarnError, OSError):
    """Storage failed or is out of reach."""


class OutcomeUnknownError(StorageError):
    """A commit may or may not have landed. Read the table before writing it again."""


class CancelledError(TarnError):
    """The work was told to stop."""


class TimedOutError(TarnError, TimeoutError):
    """Nothing came in time."""


# By the library's names for its kinds of error.
BY_KIND: dict[str, type[TarnError]] = {
    "invalid": InvalidError,
    "unsupported": UnsupportedError,
    "not found": NotFoundError,
    "already exists": AlreadyExistsError,
    "conflict": ConflictError,
    "expired": ExpiredError,
    "corrupt": CorruptError,
    "storage failure": StorageError,
    "cancelled": CancelledError,
    "timed out": TimedOutError,
    "other": TarnError,
    "outcome unknown": OutcomeUnknownError,
    "already committed": AlreadyCommittedError,
}
