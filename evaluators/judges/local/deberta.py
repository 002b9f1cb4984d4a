"""Spares DeBERTa the work that is the same for every text. Its answers do not change."""

from typing import Any


def remember_positions(network: Any) -> None:
    """Each layer projects the table of relative positions anew for every text, though the table is constant."""
    if network.config.model_type != "deberta-v2" or not getattr(network.config, "relative_attention", False):
        return
    encoder = network.base_model.encoder
    positions = encoder.get_rel_embedding().unsqueeze(0)
    for layer in encoder.layer:
        for projection in (layer.attention.self.query_proj, layer.attention.self.key_proj):
            _remember(projection, positions)


def _remember(projection: Any, positions: Any) -> None:
    project = projection.forward
    projected = project(positions)

    def forward(states: Any) -> Any:
        return projected if states.equal(positions) else project(states)

    projection.forward = forward
