import asyncio
from pathlib import Path

import click

from tallygate.accounting.errors import UserError
from tallygate.cli import output
from tallygate.cli.options import with_config, with_format
from tallygate.config import Config
from tallygate.proxy import max_chunks

_TOKENS = click.IntRange(min=0)


@click.command("budget")
@click.option("--window", type=_TOKENS, metavar="N", help="The context window. Default: that of --model.")
@click.option("--reserve", type=_TOKENS, metavar="N", help="Tokens kept for the answer. Default: the config's.")
@click.option("--system", default="0", metavar="N|FILE", help="The fixed part of the prompt: tokens, or its text.")
@click.option("--chunk", multiple=True, metavar="N|FILE", help="One chunk: tokens, or its text. The largest counts.")
@click.option("--model", help="The model whose window and tokenizer to use.")
@click.argument("files", nargs=-1, metavar="[CHUNK_FILE]...")
@with_format
@with_config()
def command(
    config: Config,
    window: int | None,
    reserve: int | None,
    system: str,
    chunk: tuple[str, ...],
    model: str | None,
    files: tuple[str, ...],
    form: str,
) -> None:
    """Say how many retrieved chunks fit: (window - reserve - system) / chunk, rounded down.

    \b
    tallygate budget --window 8000 --reserve 1000 --system 200 --chunk 400
    tallygate budget --model gpt-4o --reserve 1000 --system prompt.txt chunks/*.md
    """
    if not (chunk or files) or (window is None and model is None):
        raise UserError("give --window or --model, and --chunk or files of chunks")
    fixed, *chunks = _sizes(config, model, [system, *chunk, *files])
    if not max(chunks):
        raise UserError("a chunk must have at least one token; check --chunk")
    window = asyncio.run(_window_of(config, model or "")) if window is None else window
    reserve = config.context.reserve_output if reserve is None else reserve
    fitting = max_chunks(window, reserve, fixed, max(chunks))
    if form == "json":
        output.print_json({"max_chunks": fitting})
    elif form == "csv":
        output.print_records(form, ["max_chunks"], [{"max_chunks": fitting}])
    else:
        click.echo(f"{fitting} chunks fit: ({window} - {reserve} - {fixed}) / {max(chunks)}")


def _sizes(config: Config, model: str | None, values: list[str]) -> list[int]:
    if all(value.isdecimal() for value in values):
        return list(map(int, values))
    from tallygate.accounting.prices.catalog import Catalog
    from tallygate.proxy.context.vocabulary import Vocabularies

    texts = [None if value.isdecimal() else _text_of(Path(value)) for value in values]
    name = Catalog(config.models).real_name(model or "")
    vocabularies = Vocabularies(config.context.download_vocabulary)
    vocabularies.prepare([name], wait_seconds=30)
    tokenizer = vocabularies.tokenizer(name)
    if not tokenizer.is_models_own:
        output.note("These counts are estimates: the model's own tokenizer is not at hand.")
    return [int(value) if text is None else tokenizer.count(text) for value, text in zip(values, texts, strict=True)]


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise UserError(f"{file} is neither a whole number of tokens nor a file to read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from error


async def _window_of(config: Config, model: str) -> int:
    from tallygate.service.runtime import Runtime

    runtime = Runtime.of(config, require_keys=False)
    upstream = runtime.upstream_for(model)
    if not runtime.prices.catalog.context_window(model):
        await runtime.windows.read_list(upstream)
        await upstream.close()
    if (window := runtime.windows.find(upstream, model)) is None:
        raise UserError(f"the window of {model} is not known; pass --window, or set its context_window in the config")
    if not window.is_certain:
        output.note("The window is from the price table, which is sometimes wrong.")
    return window.tokens
