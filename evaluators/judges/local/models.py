"""The two kinds of model, behind the two questions that the judge asks. Answers are log-odds."""

from abc import ABC, abstractmethod
from typing import Any

from tallygate.evaluators.judges.local.deberta import remember_positions
from tallygate.evaluators.judges.local.languages import languages_of
from tallygate.evaluators.text import is_chinese

_WINDOW = 512


class Model(ABC):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        self._tokenizer = tokenizer
        # "</s>" in a judged text is text.
        self._tokenizer.split_special_tokens = True
        self._network = network.eval().requires_grad_(False)
        self._window: int = min(_WINDOW, tokenizer.model_max_length)
        self.languages = languages_of(tokenizer.batch_decode([[token] for token in range(len(tokenizer))]))

    @abstractmethod
    def supports(self, evidence: str, claim: str) -> float: ...

    @abstractmethod
    def addresses(self, question: str, answer: str) -> float: ...

    def fits(self, evidence: str, claim: str) -> bool:
        # With room for the prompt's own words.
        return len(self._tokenizer(evidence, claim).input_ids) <= self._window - 24

    def _pair(self, first: str, second: str) -> Any:
        return self._tokenizer(first, second, truncation=True, max_length=self._window, return_tensors="pt")


class Entailment(Model):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        super().__init__(tokenizer, network)
        labels = {label.lower(): int(place) for place, label in network.config.id2label.items()}
        self._yes = [place for label, place in labels.items() if label.startswith(("entail", "support"))]
        self._no = [place for place in labels.values() if place not in self._yes]
        if not self._yes or not self._no:
            raise TypeError(f"its labels ({', '.join(labels)[:80]}) are not those of an NLI classifier")
        remember_positions(self._network)

    def supports(self, evidence: str, claim: str) -> float:
        return _log_odds(self._network(**self._pair(evidence, claim)).logits[0], self._yes, self._no)

    def addresses(self, question: str, answer: str) -> float:
        claim = (
            f"这段话回答了这个问题：{question}" if is_chinese(question) else f"This answers the question: {question}"
        )
        return self.supports(answer, claim)


class YesNo(Model):
    def __init__(self, tokenizer: Any, network: Any) -> None:
        super().__init__(tokenizer, network)
        self._yes, self._no = (
            sorted({tokenizer(word, add_special_tokens=False).input_ids[0] for word in words})
            for words in (("yes", "Yes"), ("no", "No"))
        )
        if set(self._yes) & set(self._no):
            raise TypeError("it has no tokens for yes and no")

    def supports(self, evidence: str, claim: str) -> float:
        return self._ask(evidence, f'Going only by the text above, is it true that "{claim}"? Answer yes or no.')

    def addresses(self, question: str, answer: str) -> float:
        return self._ask(answer, f'Does the text above answer the question "{question}"? Answer yes or no.')

    def _ask(self, text: str, question: str) -> float:
        # If something must be cut, it is the text and not the question.
        ending = self._tokenizer(question).input_ids[-self._window * 3 // 4 :]
        tokens = self._tokenizer(text, add_special_tokens=False).input_ids[: self._window - len(ending)] + ending
        import torch

        start = torch.tensor([[self._network.config.decoder_start_token_id]])
        logits = self._network(input_ids=torch.tensor([tokens]), decoder_input_ids=start, use_cache=False).logits
        return _log_odds(logits[0, 0], self._yes, self._no)


def _log_odds(logits: Any, yes: list[int], no: list[int]) -> float:
    return float(logits[yes].float().logsumexp(0) - logits[no].float().logsumexp(0))
