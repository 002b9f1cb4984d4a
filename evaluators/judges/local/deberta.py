"""A quicker way through a DeBERTa-v3 classifier than the library's, with the same answers.

Texts go through each layer together and without padding, the table of relative positions is projected once, and the
last layer works only on the token that the classifier reads.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch


def is_deberta_v3(config: Any) -> bool:
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type) == {"c2p", "p2c"}
        and not (config.position_biased_input or config.type_vocab_size or getattr(config, "conv_kernel_size", 0))
        and getattr(config, "embedding_size", config.hidden_size) == config.hidden_size
    )


class Deberta:
    def __init__(self, network: Any, window: int) -> None:
        self._network = network
        self._heads: int = network.config.num_attention_heads
        encoder = network.base_model.encoder
        self._layers = list(encoder.layer)

        positions = encoder.get_rel_embedding()
        attentions = [layer.attention.self for layer in self._layers]
        self._position_keys = [self._by_head(each.key_proj(positions)) for each in attentions]
        self._position_queries = [self._by_head(each.query_proj(positions)) for each in attentions]
        # For each pair of tokens, the row of the table that stands for the distance between them.
        distances = encoder.get_rel_pos(torch.empty(1, window, 1))[0]
        self._rows = (distances + len(positions) // 2).clamp(0, len(positions) - 1)

    def logits(self, texts: Sequence[Sequence[int]]) -> Any:
        """One row for each text, which is given as its tokens."""
        embeddings = self._network.base_model.embeddings
        tokens = torch.tensor([token for text in texts for token in text])
        states = embeddings.LayerNorm(embeddings.word_embeddings(tokens))
        lengths = [len(text) for text in texts]
        for number in range(len(self._layers)):
            states = self._through_layer(number, states, lengths)
        return self._network.classifier(self._network.pooler(states.unsqueeze(1)))

    def _through_layer(self, number: int, states: Any, lengths: list[int]) -> Any:
        layer = self._layers[number]
        attention = layer.attention.self
        keys = attention.key_proj(states).split(lengths)
        values = attention.value_proj(states).split(lengths)
        if layer is self._layers[-1]:
            first_tokens = [0, *accumulate(lengths[:-1])]
            states = states[first_tokens]
            lengths = [1] * len(lengths)
        queries = attention.query_proj(states).split(lengths)

        attended = torch.cat([self._attend(number, *text) for text in zip(queries, keys, values, strict=True)])
        states = layer.attention.output(attended, states)
        return layer.output(layer.intermediate(states), states)

    def _attend(self, number: int, queries: Any, keys: Any, values: Any) -> Any:
        """One text's attention: word to word, word to position, and position to word."""
        rows = self._rows[: len(queries), : len(keys)]
        first, last = int(rows[0, -1]), int(rows[-1, 0])
        rows = (rows - first).expand(self._heads, -1, -1)
        position_keys = self._position_keys[number][:, first : last + 1]
        position_queries = self._position_queries[number][:, first : last + 1]

        queries, keys, values = map(self._by_head, (queries, keys, values))
        scores = (queries @ position_keys.mT).gather(2, rows)
        scores += (position_queries @ keys.mT).gather(1, rows)
        scale = 1 / math.sqrt(3 * queries.shape[-1])
        weights = torch.baddbmm(scores, queries, keys.mT, beta=scale, alpha=scale).softmax(-1)
        return (weights @ values).transpose(0, 1).flatten(1)

    def _by_head(self, states: Any) -> Any:
        return states.unflatten(-1, (self._heads, -1)).transpose(0, 1).contiguous()
