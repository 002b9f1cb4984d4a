"""What a process learns about work that is billed after the call that started it: batches and background replies.

Each piece of news goes through the journal. The ledger takes them in any order, and any number of times.
"""

from msgspec import Struct


class Requests(Struct, gc=False):
    """Those lines of a batch's input that go to one model at one endpoint. The tokens are sums of estimates."""

    model: str | None
    api: str
    endpoint: str
    has_prompt: bool
    lines: int = 0
    prompt_tokens: int = 0
    most_output: int = 0


class Manifest(Struct, gc=False):
    """What a batch asks for, without its text."""

    requests: list[Requests]
    models: list[str]
    """Every one that is named anywhere, for a key's permissions."""
    unreadable_lines: int
    digest: str
    """Of the lines' `custom_id`s, in any order. It tells which batch a file of results belongs to."""

    @property
    def lines(self) -> int:
        return sum(requests.lines for requests in self.requests)


class _News(Struct, tag=True, omit_defaults=True, gc=False):
    pass


class Scope(_News):
    """What a later look at the work must send, beside the key, to find it: its project or API version."""

    headers: dict[str, str] = {}
    query: str = ""
    key_header: str | None = None


class Uploaded(_News):
    file_id: str
    manifest: Manifest | None = None


class Submitted(_News):
    batch_id: str
    input_file: str | None = None
    manifest: Manifest | None = None


class BatchEnded(_News):
    batch_id: str
    status: str
    answered: int | None = None
    """How many lines the provider says that it answered."""
    answers_file: str | None = None
    errors_file: str | None = None
    error_code: str | None = None
    """Of a batch that failed as a whole."""


class Line(_News):
    """The entry's call is a line of results. It lacks its price, and all that comes from the batch's submitter."""

    mark: str
    """A digest of the line's `custom_id` and of the provider's ids for it."""
    has_own_id: bool
    """If not, a line of another batch may well have the same mark."""
    file_id: str
    batch_id: str | None = None
    """None where only the file is known."""
    is_imported: bool = False


class FileRead(_News):
    """Every line of a file of results has gone before this."""

    file_id: str
    batch_id: str | None = None


News = Scope | Uploaded | Submitted | BatchEnded | Line | FileRead
