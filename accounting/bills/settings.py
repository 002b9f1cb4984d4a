"""How to read an upstream's bill, where its layout is not one that is known."""

from pydantic import Field

from tallygate.accounting.settings import Count, Settings


class BillColumns(Settings):
    day: str | None = Field(None, description="The heading of the date or time.")
    model: str | None = Field(None, description="The heading of the model. Without one, whole days are compared.")
    amount: str | None = Field(None, description="The heading of the money.")
    currency: str | None = Field(None, description="Without one, it is the upstream's `currency`.")
    item: str | None = Field(None, description="What a line is for, such as `output` or `storage`.")
    tokens: str | None = Field(None, description="The tokens of the line's item, or all of its tokens.")
    input_tokens: str | None = Field(None, description="Prompt tokens, cached ones included.")
    uncached_tokens: str | None = Field(None, description="In place of `input_tokens`: those that were not cached.")
    cache_read_tokens: str | None = Field(None, description="Tokens read from the cache.")
    cache_write_tokens: str | None = Field(None, description="Tokens written to the cache.")
    output_tokens: str | None = Field(None, description="Completion tokens, reasoning included.")
    requests: str | None = Field(None, description="The number of calls.")


class BillSettings(Settings):
    columns: BillColumns = BillColumns()
    timezone: str | None = Field(None, description="In which the bill's days begin. Default: UTC. `--tz` outranks it.")
    day_first: bool | None = Field(None, description="Whether 01/02/2026 is in February, if no date shows it.")
    decimal_comma: bool | None = Field(None, description="Whether 1,234 is less than two, if no number shows it.")
    cents: bool = Field(False, description="The amounts are in hundredths of the currency.")
    tokens_per: Count = Field(1, gt=0, description="1000 if the bill counts tokens in thousands.")
    models: dict[str, str] = Field({}, description="For each name on the bill that differs: its name in the books.")
