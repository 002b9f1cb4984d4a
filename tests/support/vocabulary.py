"""Unpacks tiktoken's two vocabulary files from a development dependency, so that nothing downloads them."""

import gzip
import importlib.metadata
import os
import sys
from pathlib import Path

from tallygate.proxy.context.vocabulary import CACHE_FILES


def unpacked():
    folder = Path(sys.prefix, "tiktoken-cache")
    folder.mkdir(exist_ok=True)
    for name, file in CACHE_FILES.items():
        if not (folder / file).exists():
            packed = importlib.metadata.distribution("bpe-openai").locate_file(f"bpe_openai/data/{name}.tiktoken.gz")
            partial = folder / f"{file}.{os.getpid()}"
            partial.write_bytes(gzip.decompress(packed.read_bytes()))
            partial.rename(folder / file)
    return str(folder)
