"""What the demo's app asks, and what its provider answers."""

from typing import NamedTuple


class Topic(NamedTuple):
    team: str
    question: str
    source: str
    passage: str
    answer: str
    invention: str
    """A sentence that the passage does not support."""


TOPICS = (
    Topic(
        "support",
        "How long do I have to return a kettle?",
        "returns.md",
        "Unused goods can be returned within 30 days. Refunds take five working days.",
        "You can return it unused within 30 days [returns.md#1].",
        "Return postage is always free.",
    ),
    Topic(
        "support",
        "Does the warranty cover limescale?",
        "warranty.md",
        "The two-year warranty covers faults in manufacture. It does not cover limescale or drops.",
        "No, the warranty does not cover limescale [warranty.md#1].",
        "You can buy cover for it at the till.",
    ),
    Topic(
        "search",
        "Which grinder is the quietest?",
        "catalogue.md",
        "The G2 grinder runs at 58 dB and the G5 at 71 dB. Both have steel burrs.",
        "The G2 is the quietest, at 58 dB [catalogue.md#1].",
        "It also won a design award last year.",
    ),
    Topic(
        "人事",
        "年假可以留到明年吗？",
        "员工手册.md",
        "未休完的年假最多可结转五天，须在次年三月底前休完。",
        "可以，最多结转五天，须在次年三月底前休完[员工手册.md#1]。",
        "逾期未休的按三倍工资折算。",
    ),
)
JUDGE = "claude-haiku-4-5"
BASELINE, CANDIDATE = "gpt-4o", "gpt-4o-mini"
UNPRICED = "house-model"
# How often each is asked, how often it invents, and the seconds to its first token.
MODELS = {
    BASELINE: (3, 0.06, 0.09),
    CANDIDATE: (6, 0.22, 0.04),
    "gpt-5-mini": (3, 0.12, 0.15),
    UNPRICED: (0.3, 0.3, 0.03),
}
# As real providers do, it answers under the name of a dated snapshot.
SNAPSHOTS = {
    BASELINE: "gpt-4o-2024-08-06",
    CANDIDATE: "gpt-4o-mini-2024-07-18",
    "gpt-5-mini": "gpt-5-mini-2025-08-07",
    JUDGE: "claude-haiku-4-5-20251001",
}


def invents(text: str) -> bool:
    return any(topic.invention in text for topic in TOPICS)
