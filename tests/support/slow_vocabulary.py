"""Runs the product with vocabularies whose loading lasts until the test makes the file `loaded`."""

import time
from pathlib import Path

import tiktoken

from tallygate.cli import main

get_encoding = tiktoken.get_encoding


def get_encoding_slowly(name):
    Path("loading").touch()
    deadline = time.monotonic() + 60
    while not Path("loaded").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return get_encoding(name)


if __name__ == "__main__":
    tiktoken.get_encoding = get_encoding_slowly
    main()
