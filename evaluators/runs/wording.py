"""A run's report and a comparison in words, for the terminal, a pull request, JUnit and the dashboard."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.evaluators.runs.gate import by_case, worst_try
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.text import on_one_line

# Pairs of a label and its text, which each output lays out in its own way.
Facts = list[tuple[str, str]]
_MOST_CASES_LISTED = 30
_MOST_NAMES_LISTED = 10
_LONGEST_WHY = 300
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~!$]")
# Where @name, #12, scheme:// and www. would become links. A zero-width space after it prevents that.
_START_OF_LINK = re.compile(r"[@#](?=\w)|:(?=//)|(?<=www)\.")
_ZERO_WIDTH_SPACE = "&#8203;"
# Each count on a JUnit suite, and the element that it counts.
_JUNIT_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def run_facts(report: Record) -> Facts:
    size = figures.plural(report["dataset_size"], "case")
    answerers = [name for name in (report["model"], report["target"]) if name]
    facts = [
        ("run", report["run_id"]),
        ("dataset", f"{report['dataset']}, {size}, version {report['dataset_version']}"),
        ("answers by", " at ".join(answerers) or "the dataset itself"),
        ("judge", f"{report['judge'] or 'none'} ({', '.join(report['evaluators'])})"),
        ("cases", f"{report['passed']} passed, {report['failed']} failed, {report['unscored']} unscored"),
        ("pass rate", _pass_rate(report)),
    ]
    if report.get("pass_rate_by_repeat"):
        facts.append(("repeats", _repeats(report)))
    if report["probes"]:
        facts.append(("probes", _probes(report)))
    facts.append(("cost", cost_of(report)))
    facts.append(("keys set", _some(report["credentials"]["keys_set"])))
    if report.get("comparison"):
        facts += comparison_facts(report["comparison"])
    facts += [("why", reason) for reason in report["reasons"]]
    facts += [("to unblock", advice) for advice in report["to_unblock"]]
    facts += [("note", note) for note in report["notes"]]
    return facts


def cost_of(spend: Record) -> str:
    parts = [f"{figures.amount(amount)} {currency}" for currency, amount in spend["costs"].items()]
    if spend["unpriced_calls"]:
        parts.append(figures.plural(spend["unpriced_calls"], "unpriced call"))
    if spend.get("incomplete_calls"):  # a run of format 1 has no such count
        parts.append(f"what has no rate in {figures.plural(spend['incomplete_calls'], 'call')}")
    return " + ".join(parts) or "0"


def comparison_facts(compared: Record) -> Facts:
    return [
        ("comparison", _conclusion(compared)),
        ("change", _rate_change(compared)),
        ("regressed", _some(compared["regressed"])),
        ("improved", _some(compared["improved"])),
        ("per answer", _cost_change(compared)),
        ("latency", _latency_change(compared)),
        *(("warning", warning) for warning in compared["warnings"]),
    ]


def setbacks(attempts: Sequence[Attempt]) -> list[Attempt]:
    """For each case that did not pass, its worst try. Blocked cases are explained once, elsewhere."""
    found = []
    for tries in by_case(attempts).values():
        worst = worst_try(tries)
        if worst.verdict == "fail" or (worst.verdict == "unscored" and worst.unfinished != "blocked"):
            found.append(worst)
    return found


def markdown(title: str, facts: Facts, attempts: Sequence[Attempt] = ()) -> str:
    lines = [f"### {title}", "", "| | |", "|---|---|"]
    lines += [f"| {label} | {_inert(text)} |" for label, text in facts]
    faults = setbacks(attempts)
    if faults:
        lines += ["", "| case | verdict | why |", "|---|---|---|"]
    for fault in faults[:_MOST_CASES_LISTED]:
        lines.append(f"| {_inert(fault.title)} | {fault.verdict} | {_inert(fault.why[:_LONGEST_WHY])} |")
    if len(faults) > _MOST_CASES_LISTED:
        lines += ["", f"And {len(faults) - _MOST_CASES_LISTED} more."]
    return "\n".join(lines)


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_inert(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def junit(report: Record, attempts: Sequence[Attempt]) -> str:
    """One test for each case, and one for the gate."""
    suite = ElementTree.Element("testsuite", name=_xml(f"tallygate {report['dataset']}"), id=report["run_id"])
    properties = ElementTree.SubElement(suite, "properties")
    for label, text in run_facts(report):
        ElementTree.SubElement(properties, "property", name=label, value=_xml(text))
    for case, tries in by_case(attempts).items():
        suite.append(_case_test(case, tries))
    suite.append(_gate_test(report))
    for attribute, tag in _JUNIT_COUNTS.items():
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, encoding="unicode", xml_declaration=True)


def _case_test(case: str, tries: Sequence[Attempt]) -> ElementTree.Element:
    seconds = sum(attempt.answer.latency_ms or 0 for attempt in tries if attempt.answer) / 1000
    test = ElementTree.Element("testcase", classname="cases", name=_xml(case), time=f"{seconds:.3f}")
    faults = setbacks(tries)
    blocked = [attempt for attempt in tries if attempt.unfinished == "blocked"]
    if faults:
        tag = "failure" if faults[0].verdict == "fail" else "error"
        ElementTree.SubElement(test, tag, message=_xml(faults[0].why))
    elif blocked:
        ElementTree.SubElement(test, "skipped", message=_xml(blocked[0].error or ""))
    return test


def _gate_test(report: Record) -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname="gate", name="gate")
    if report["status"] != "pass":
        tag = "failure" if report["status"] == "fail" else "skipped"
        message = " ".join(report["reasons"] or report["to_unblock"])
        ElementTree.SubElement(test, tag, message=_xml(message))
    return test


def _pass_rate(report: Record) -> str:
    if report["pass_rate"] is None:
        return "none is claimed"
    rate = figures.rate(report["pass_rate"], report["ci_low"], report["ci_high"])
    return f"{rate}, threshold {report['threshold']:.1%}"


def _repeats(report: Record) -> str:
    rates = ", ".join(figures.share(rate) for rate in report["pass_rate_by_repeat"])
    return f"{rates}; unstable: {_some(report['unstable_cases'])}"


def _probes(report: Record) -> str:
    if report["refusal_rate"] is None:
        return "not asked"
    return f"{report['probes_refused']} of {report['probes']} refused"


def _conclusion(compared: Record) -> str:
    verdict = compared["verdict"]
    if verdict == "inconclusive":
        cases = compared["n"] + compared["unscored"]
        return f"no verdict against {compared['baseline']}: {compared['unscored']} of {cases} cases are unscored"
    relation = "no evidence of a difference from" if verdict == "no_evidence" else f"{verdict} than"
    return f"{relation} {compared['baseline']} (p = {compared['p_value']:.3g}, n = {compared['n']})"


def _rate_change(compared: Record) -> str:
    if compared["difference"] is None:
        return "no case was scored in both runs"
    before = figures.share(compared["baseline_pass_rate"])
    after = figures.share(compared["candidate_pass_rate"])
    interval = f"{_points(compared['ci_low'])} to {_points(compared['ci_high'])}"
    return f"{before} to {after}: {_points(compared['difference'])} points (95%: {interval})"


def _points(difference: float) -> str:
    return f"{difference * 100:+.1f}"


def _cost_change(compared: Record) -> str:
    before = _price(compared["baseline_cost_per_answer"], compared["baseline_currency"])
    after = _price(compared["candidate_cost_per_answer"], compared["candidate_currency"])
    if compared["cost_change"] is None:
        return f"{before} to {after}"
    return f"{before} to {after} ({compared['cost_change']:+.0%})"


def _price(cost: str | None, currency: str | None) -> str:
    if not cost:
        return "unknown"
    return f"{figures.amount(cost)} {currency or ''}".strip()


def _latency_change(compared: Record) -> str:
    before = figures.milliseconds(compared["baseline_latency_ms"])
    after = figures.milliseconds(compared["candidate_latency_ms"])
    return f"{before} to {after} (median)"


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMES_LISTED])
    if len(names) > _MOST_NAMES_LISTED:
        return f"{listed} and {len(names) - _MOST_NAMES_LISTED} more"
    return listed or "none"


def _inert(text: str) -> str:
    """No markup, link or mention comes out of users' text."""
    plain = on_one_line(_NOT_XML.sub(" ", text))
    escaped = _MARKDOWN_SYNTAX.sub(lambda found: "\\" + found[0], plain)
    return _START_OF_LINK.sub(lambda found: found[0] + _ZERO_WIDTH_SPACE, escaped)


def _xml(text: str) -> str:
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", text)
