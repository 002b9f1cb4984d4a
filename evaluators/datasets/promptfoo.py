"""Reads promptfoo's tests: `vars` and `assert`, or a table with `__expected` columns."""

import re
from typing import Any

from tallygate.accounting.errors import UserError
from tallygate.evaluators.datasets import cells, field_names, literals

_PROMPT = "__prompt"
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_FILE = re.compile(r"file://\S+|\S+\.(?:txt|json|ya?ml|md|py|js|csv|j2)(?::\w+)?")
# In a table, an assertion is `type: value`, and a cell with no type is the expected text.
_TYPED_CELL = re.compile(
    r"(?P<type>(?:not-)?(?:i?contains[\w-]*|is-[\w-]+|equals|similar|factuality|regex|starts-with|javascript|python|fn|eval"
    r"|grade|llm-rubric|g-eval|model-graded-[\w-]+|answer-relevance|context-[\w-]+|levenshtein|rouge-n|bleu|latency|cost"
    r"|moderation|classifier|perplexity[\w-]*|webhook|file))(?:\([\d.]+\))?(?::\s*(?P<value>.*))?",
    re.DOTALL,
)
_SAME_ANSWER = ("equals", "similar", "factuality", "model-graded-factuality")
_FORBIDDING = ("not-contains", "not-icontains", "not-contains-any", "not-icontains-any")
_CONTAINING = ("contains", "icontains", "contains-all", "icontains-all", "contains-any", "icontains-any")


def tests_in(config: dict[str, Any]) -> list[Any]:
    """A config's tests, each with what the config says for all of them."""
    tests = config["tests"]
    for test in _listed(tests):
        if isinstance(test, str):
            raise UserError(f"line 1: its tests are in {test.removeprefix('file://')}; run that file")
    default = config.get("defaultTest")
    default = default if isinstance(default, dict) else {}
    prompts = [prompt for prompt in _listed(config.get("prompts")) if isinstance(prompt, str)]
    shared = {_PROMPT: prompts[0]} if prompts and not _FILE.fullmatch(prompts[0]) else {}
    return [shared | _with_default(test, default) if isinstance(test, dict) else test for test in _listed(tests)]


def translated(row: dict[str, Any]) -> dict[str, Any]:
    """Any other row is returned as it is. An assertion with no counterpart stays, as a field that is not used."""
    columns = [name for name in row if re.fullmatch(r"__expected\d*", name)]
    if "vars" not in row and "assert" not in row and not columns:
        return row
    rest = dict(row)
    assertions = _listed(rest.pop("assert", None)) + [_assertion_in(str(rest.pop(name))) for name in columns]
    prompt = rest.pop(_PROMPT, None)
    if "vars" in rest:
        variables = rest.pop("vars")
    else:
        variables = {name: rest.pop(name) for name in list(rest) if not name.startswith("__")}
    if not isinstance(variables, dict):
        raise ValueError("vars: it must be an object")
    return (
        rest | _asked({str(name).lower(): value for name, value in variables.items()}, prompt) | _expected(assertions)
    )


def _with_default(test: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    merged = dict(test)
    if isinstance(default.get("vars"), dict) and isinstance(test.get("vars", {}), dict):
        merged["vars"] = default["vars"] | test.get("vars", {})
    if default.get("assert"):
        merged["assert"] = _listed(default["assert"]) + _listed(test.get("assert"))
    return merged


def _asked(variables: dict[str, Any], prompt: str | None) -> dict[str, Any]:
    for name, value in variables.items():
        if isinstance(value, str) and value.startswith("file://"):
            raise ValueError(f"{name}: {value} is not read; put its text in the dataset")
    if prompt:
        filled = _filled(prompt, variables)
        if "{%" in prompt or "{{" in _VARIABLE.sub("", prompt):
            raise ValueError("only {{variables}} are filled in; remove the rest from the prompt, or remove `prompts`")
        used = {name.lower() for name in _VARIABLE.findall(prompt)}
        kept = {name: value for name, value in variables.items() if name not in used or _is_field(name)}
        messages = literals.parsed_or_text(filled)
        return kept | {"messages": messages if isinstance(messages, list) else [{"role": "user", "content": filled}]}
    unknown = [name for name in variables if not _is_field(name)]
    has_question = any(field_names.is_known(name, ["question", "messages"]) for name in variables)
    if len(unknown) == 1 and not has_question:
        return {"question" if name in unknown else name: value for name, value in variables.items()}
    return variables


def _filled(template: str, variables: dict[str, Any]) -> str:
    return _VARIABLE.sub(lambda found: str(variables.get(found[1].lower(), "")), template)


def _is_field(name: str) -> bool:
    return field_names.is_known(name, [*field_names.OTHER_NAMES, "messages"])


def _assertion_in(cell: str) -> dict[str, Any]:
    typed = _TYPED_CELL.fullmatch(cell.strip())
    return typed.groupdict() if typed else {"type": "equals", "value": cell}


def _expected(assertions: list[Any]) -> dict[str, Any]:
    expected: dict[str, Any] = {}
    same, contained = [], []
    for assertion in assertions:
        if not isinstance(assertion, dict):
            raise ValueError("assert: each assertion must be an object with a `type`")
        kind, value = str(assertion.get("type")), assertion.get("value")
        texts = cells.phrases(value) if kind.endswith(("-any", "-all")) else _listed(value)
        if kind == "is-refusal":
            expected["expect_refusal"] = True
        elif texts and kind in _FORBIDDING:
            expected.setdefault("must_not_contain", []).extend(texts)
        elif texts and kind in _SAME_ANSWER:
            same.append(value)
        elif texts and kind in _CONTAINING:
            contained.append((" / " if kind.endswith("-any") else ", ").join(map(str, texts)))
        else:
            expected[f"assert {kind}"] = assertion
    if same or contained:
        expected["reference"] = same[0] if same else ", ".join(contained)
    if same and contained:
        expected["assert contains"] = contained
    return expected


def _listed(value: Any) -> list[Any]:
    if value is None or value == "":
        return []
    return value if isinstance(value, list) else [value]
