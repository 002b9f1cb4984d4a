"""A run's report and a comparison in words, for the terminal, a pull request, JUnit and the dashboard."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.evaluators.runs.gate import by_case, worst_try
from tallygate.evaluators.runs.records import Attempt

Facts = list[tuple[str, str]]
_MOST_CASES_LISTED = 30
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def run_facts(report: Record) -> Facts:
    rate = "none is claimed"
    if report["pass_rate"] is not None:
        rate = figures.rate(report["pass_rate"], report["ci_low"], report["ci_high"])
        rate += f", threshold {report['threshold']:.1%}"
    size = figures.plural(report["dataset_size"], "case")
    facts = [
        ("run", report["run_id"]),
        (
            "dataset",
            f"{report['dataset']}, {size}, version {report['dataset_version']}",
        ),
        ("answers by", " at ".join(filter(None, (report["model"], report["target"]))) or "the dataset itself"),
        ("judge", f"{report['judge'] or 'none'} ({', '.join(report['evaluators'])})"),
        ("cases", f"{report['passed']} passed, {report['failed']} failed, {report['unscored']} unscored"),
        ("pass rate", rate),
    ]
    if repeats := report.get("pass_rate_by_repeat"):
        facts.append(
            ("repeats", f"{', '.join(map(figures.share, repeats))}; unstable: {_some(report['unstable_cases'])}")
        )
    if report["probes"]:
        known = report["refusal_rate"] is not None
        facts.append(("probes", f"{report['probes_refused']} of {report['probes']} refused" if known else "not asked"))
    facts += [("cost", cost_of(report)), ("keys set", _some(report["credentials"]["keys_set"]))]
    facts += comparison_facts(report["comparison"]) if report.get("comparison") else []
    labelled = (("why", "reasons"), ("to unblock", "to_unblock"), ("note", "notes"))
    return facts + [(label, text) for label, field in labelled for text in report[field]]


def cost_of(spend: Record) -> str:
    parts = [f"{figures.amount(amount)} {currency}" for currency, amount in spend["costs"].items()]
    return (
        " + ".join(parts + [figures.plural(spend["unpriced_calls"], "unpriced call")] * bool(spend["unpriced_calls"]))
        or "0"
    )


def comparison_facts(compared: Record) -> Facts:
    verdict = {"no_evidence": "no evidence of a difference from"}.get(
        compared["verdict"], f"{compared['verdict']} than"
    )
    low, change, high = (f"{compared[name] * 100:+.1f}" for name in ("ci_low", "difference", "ci_high"))
    rates = " to ".join(figures.share(compared[f"{side}_pass_rate"]) for side in ("baseline", "candidate"))
    costs = " to ".join(
        f"{figures.amount(cost)} {compared[f'{side}_currency'] or ''}".strip() if cost else "unknown"
        for side in ("baseline", "candidate")
        for cost in [compared[f"{side}_cost_per_answer"]]
    )
    return [
        ("comparison", f"{verdict} {compared['baseline']} (p = {compared['p_value']:.3g}, n = {compared['n']})"),
        ("change", f"{rates}: {change} points (95%: {low} to {high})"),
        ("regressed", _some(compared["regressed"])),
        ("improved", _some(compared["improved"])),
        ("per answer", costs + ("" if compared["cost_change"] is None else f" ({compared['cost_change']:+.0%})")),
        (
            "latency",
            " to ".join(figures.milliseconds(compared[f"{s}_latency_ms"]) for s in ("baseline", "candidate"))
            + " (median)",
        ),
        *(("warning", warning) for warning in compared["warnings"]),
    ]


def setbacks(attempts: Sequence[Attempt]) -> list[Attempt]:
    """For each case that did not pass, its worst try. Blocked cases are explained once, elsewhere."""
    worst = map(worst_try, by_case(attempts).values())
    return [a for a in worst if a.verdict == "fail" or (a.verdict == "unscored" and a.unfinished != "blocked")]


def markdown(title: str, facts: Facts, attempts: Sequence[Attempt] = ()) -> str:
    lines = [f"### {title}", "", "| | |", "|---|---|", *(f"| {label} | {_inert(text)} |" for label, text in facts)]
    if listed := setbacks(attempts):
        lines += ["", "| case | verdict | why |", "|---|---|---|"]
        lines += [f"| {_inert(a.case)} | {a.verdict} | {_inert(a.why[:300])} |" for a in listed[:_MOST_CASES_LISTED]]
        lines += [f"\nAnd {len(listed) - _MOST_CASES_LISTED} more."] * (len(listed) > _MOST_CASES_LISTED)
    return "\n".join(lines)


def junit(report: Record, attempts: Sequence[Attempt]) -> str:
    """One test for each case, and one for the gate."""
    suite = ElementTree.Element("testsuite", name=_xml(f"tallygate {report['dataset']}"), id=report["run_id"])
    properties = ElementTree.SubElement(suite, "properties")
    for label, text in run_facts(report):
        ElementTree.SubElement(properties, "property", name=label, value=_xml(text))
    faults = {attempt.case: attempt for attempt in setbacks(attempts)}
    for case, tries in by_case(attempts).items():
        seconds = sum(attempt.answer.latency_ms or 0 for attempt in tries if attempt.answer) / 1000
        test = ElementTree.SubElement(suite, "testcase", classname="cases", name=_xml(case), time=f"{seconds:.3f}")
        if fault := faults.get(case):
            ElementTree.SubElement(test, "failure" if fault.verdict == "fail" else "error", message=_xml(fault.why))
        elif blocked := next((attempt for attempt in tries if attempt.unfinished == "blocked"), None):
            ElementTree.SubElement(test, "skipped", message=_xml(blocked.error or ""))
    gate = ElementTree.SubElement(suite, "testcase", classname="gate", name="gate")
    if report["status"] != "pass":
        message = _xml(" ".join(report["reasons"] or report["to_unblock"]))
        ElementTree.SubElement(gate, "failure" if report["status"] == "fail" else "skipped", message=message)
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, encoding="unicode", xml_declaration=True)


def _some(names: Sequence[str]) -> str:
    return (", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")) or "none"


def _inert(text: str) -> str:
    """No markup, link or mention comes out of users' text."""
    plain = " ".join(_NOT_XML.sub(" ", text).split())
    escaped = re.sub(r"[\\`*_\[\]<>|&~!$]", lambda found: "\\" + found[0], plain)
    return re.sub(r"[@#](?=\w)|:(?=//)|(?<=www)\.", lambda found: found[0] + "&#8203;", escaped)


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
