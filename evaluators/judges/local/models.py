"""The two kinds of model, behind the two questions that the judge asks. Answers are log-odds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from tallygate.evaluators.judges.local.languages import languages_of
from tallygate.evaluators.text import is_chinese

# torch is imported late, so that this package can be imported without it.

_WINDOW = 512
# A larger batch is no quicker, because it no longer fits the CPU's cache.
_TOKENS_A_BATCH = 640


class Model(ABC):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        self._tokenizer = tokenizer
        # "</s>" in a judged text is text.
        self._tokenizer.split_special_tokens = True
        self._network = network.eval().requires_grad_(False)
        self._window: int = min(_WINDOW, tokenizer.model_max_length)
        self.languages = languages_of(tokenizer.batch_decode([[token] for token in range(len(tokenizer))]))

    @abstractmethod
    def supports(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Each pair is some evidence and a claim."""

    @abstractmethod
    def addresses(self, question: str, answer: str) -> float: ...

    def fits(self, evidence: str, claim: str) -> bool:
        # With room for the prompt's own words.
        return len(self._tokenizer(evidence, claim).input_ids) <= self._window - 24


class Entailment(Model):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        from tallygate.evaluators.judges.local.deberta import Deberta, is_deberta_v3

        super().__init__(tokenizer, network)
        labels = {label.lower(): int(place) for place, label in network.config.id2label.items()}
        self._yes = [place for label, place in labels.items() if label.startswith(("entail", "support"))]
        self._no = [place for place in labels.values() if place not in self._yes]
        if not self._yes or not self._no:
            raise TypeError(f"its labels ({', '.join(labels)[:80]}) are not those of an NLI classifier")
        self._deberta = Deberta(self._network, self._window) if is_deberta_v3(network.config) else None

    def supports(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        texts = [
            self._tokenizer(evidence, claim, truncation=True, max_length=self._window, return_tensors="pt")
            for evidence, claim in pairs
        ]
        if self._deberta:
            batches = _batches([text.input_ids[0].tolist() for text in texts])
            logits = [row for batch in batches for row in self._deberta.logits(batch)]
        else:
            logits = [self._network(**text).logits[0] for text in texts]
        return [_log_odds(row, self._yes, self._no) for row in logits]

    def addresses(self, question: str, answer: str) -> float:
        claim = (
            f"这段话回答了这个问题：{question}" if is_chinese(question) else f"This answers the question: {question}"
        )
        return self.supports([(answer, claim)])[0]


class YesNo(Model):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        super().__init__(tokenizer, network)
        self._yes, self._no = (
            sorted({tokenizer(word, add_special_tokens=False).input_ids[0] for word in words})
            for words in (("yes", "Yes"), ("no", "No"))
        )
        if set(self._yes) & set(self._no):
            raise TypeError("it has no tokens for yes and no")

    def supports(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return [
            self._ask(evidence, f'Going only by the text above, is it true that "{claim}"? Answer yes or no.')
            for evidence, claim in pairs
        ]

    def addresses(self, question: str, answer: str) -> float:
        return self._ask(answer, f'Does the text above answer the question "{question}"? Answer yes or no.')

    def _ask(self, text: str, question: str) -> float:
        import torch

        # If something must be cut, it is the text and not the question.
        ending = self._tokenizer(question).input_ids[-self._window * 3 // 4 :]
        tokens = self._tokenizer(text, add_special_tokens=False).input_ids[: self._window - len(ending)] + ending
        start = torch.tensor([[self._network.config.decoder_start_token_id]])
        logits = self._network(input_ids=torch.tensor([tokens]), decoder_input_ids=start, use_cache=False).logits
        return _log_odds(logits[0, 0], self._yes, self._no)


def _batches(texts: Sequence[list[int]]) -> Iterator[list[list[int]]]:
    batch: list[list[int]] = []
    for text in texts:
        if batch and sum(map(len, batch)) + len(text) > _TOKENS_A_BATCH:
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch


def _log_odds(logits: Any, yes: list[int], no: list[int]) -> float:
    return float(logits[yes].float().logsumexp(0) - logits[no].float().logsumexp(0))
