"""Holds a network's weights as 8-bit integers, which takes a quarter of float32's memory and is quicker."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

_LARGEST = 127
_TINY = 1e-12
# Weights are converted a few rows at a time. Whole copies would leave holes in the heap that are never given back.
_ROWS_AT_ONCE = 128


def quantise(network: Any, file: Path) -> None:
    """`network` has only mapped `file` into memory. Afterwards it holds no part of that mapping."""
    table_of_words = network.get_input_embeddings().weight
    table_name = next(name for name, parameter in network.named_parameters() if parameter is table_of_words)
    for name, module in list(network.named_modules()):
        if isinstance(module, torch.nn.Linear):
            bias = None if module.bias is None else _read(file, f"{name}.bias")
            network.set_submodule(name, _Linear(_read(file, f"{name}.weight"), bias))
        elif isinstance(module, torch.nn.Embedding) and module.weight.shape == table_of_words.shape:
            network.set_submodule(name, _WordsOnDisk(file, table_name))
        else:
            for own_name, parameter in module.named_parameters(recurse=False):
                parameter.data = _read(file, f"{name}.{own_name}").to(float_type(), copy=True)


def _read(file: Path, name: str) -> Any:
    """The file is mapped anew for each tensor, so that what was read leaves memory with it."""
    with safe_open(file, "pt") as tensors:
        return tensors.get_tensor(name)


def float_type() -> Any:
    # Emulated, bfloat16 is several times slower than float32.
    return torch.bfloat16 if _cpu_flags() & {"avx512_bf16", "amx_bf16"} else torch.float32


def _multiplies_integers() -> bool:
    # Without these instructions, torch multiplies integers in a plain loop.
    return "avx512_vnni" in _cpu_flags()


@cache
def _cpu_flags() -> set[str]:
    try:
        return set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()


class _WordsOnDisk(torch.nn.Module):  # type: ignore[misc]
    """The table of words is up to two thirds of a model, and a text needs only a few of its rows."""

    def __init__(self, file: Path, name: str) -> None:
        super().__init__()
        self._file = file
        self._name = name

    def forward(self, tokens: Any) -> Any:
        return _read(self._file, self._name)[tokens].to(float_type())


class _Linear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.weight = torch.empty(weight.shape, dtype=torch.int8)
        self._scales = torch.empty(len(weight))
        for start in range(0, len(weight), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            self.weight[rows], scales = _as_integers(weight[rows])
            self._scales[rows] = scales[:, 0]
        self._bias = torch.zeros(len(weight)) if bias is None else bias.to(torch.float32, copy=True)

    def forward(self, states: Any) -> Any:
        tokens = states.flatten(0, -2)
        if _multiplies_integers():
            integers, scales = _as_integers(tokens)
            product = torch._int_mm(integers, self.weight.T).to(states.dtype).mul_(scales.to(states.dtype))
        else:
            product = tokens @ self.weight.to(states.dtype).T
        product.mul_(self._scales.to(states.dtype)).add_(self._bias.to(states.dtype))
        return product.unflatten(0, states.shape[:-1])


def _as_integers(rows: Any) -> tuple[Any, Any]:
    """Each row has a scale of its own. With one for all, a few huge values would round the rest to nothing."""
    scales = rows.abs().amax(1, keepdim=True).float().clamp(min=_TINY) / _LARGEST
    return rows.to(torch.float32, copy=True).div_(scales).round_().to(torch.int8), scales
