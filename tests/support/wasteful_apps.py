"""Apps that waste money on their prompts. Each yields its requests: as they are, or `mended` as the report advises."""

import json
import random

CLAUDE, GPT = "claude-sonnet-4-5", "gpt-4o"
MARK = {"cache_control": {"type": "ephemeral"}}
_WORDS = (  # noqa: SIM905
    "the a customer order may be returned within thirty days of delivery unless it was made to measure refund "
    "warehouse invoice staff must check each parcel and report damage international shipments require declarations"
).split()
_HAN = "员工请假须提前三天申请年度考核结果决定奖金报销单据应在月底之前交给财务部门审核出差住宿标准按城市划分"
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def prose(seed, words, between="\n"):
    dice = random.Random(str(seed))
    return between.join(" ".join(dice.choices(_WORDS, k=12)).capitalize() + "." for _ in range(words // 12))


def chinese(seed, characters):
    dice = random.Random(str(seed))
    return "".join("".join(dice.choices(_HAN, k=20)) + "。" for _ in range(characters // 20))


def records(seed, count):
    """As a database gives them. They have twice as many tokens to the byte as prose."""
    dice = random.Random(str(seed))
    rows = [{"id": dice.randrange(10**9), "total": dice.random(), "on": f"2026-06-{n % 28:02d}"} for n in range(count)]
    return json.dumps(rows)


def block(text, is_marked=False):
    return {"type": "text", "text": text} | (MARK if is_marked else {})


def user(content):
    return {"role": "user", "content": content}


def chat(system, *messages, model=GPT, **fields):
    opening = [{"role": "system", "content": system}] if system else []
    return "/v1/chat/completions", {"model": model, "messages": [*opening, *messages], **fields}


def claude(system, *messages, model=CLAUDE, **fields):
    return "/v1/messages", {"model": model, "max_tokens": 100, "system": system, "messages": list(messages), **fields}


def tool(name):
    schema = {"type": "object", "properties": {"query": {"type": "string", "description": prose(name, 60, " ")}}}
    return {"type": "function", "function": {"name": name, "description": prose((name, 1), 150), "parameters": schema}}


def _time(n):
    """Its length varies, which shifts all that follows."""
    return f"It is {_DAYS[n % 7]}, {n % 24}:{n:02d}."


def _conversations(count, turns, words):
    """Interleaved, as real ones are."""
    for turn in range(turns):
        for number in range(count):
            roles = ["user", "assistant"] * turn + ["user"]
            yield [{"role": role, "content": prose((number, n), words)} for n, role in enumerate(roles)]


def no_cache_control(mended, calls=12):
    for n in range(calls):
        yield claude([block(prose("rules", 3000), mended)], user(prose(n, 60)))


def no_cache_control_before_records(mended):
    for n in range(12):
        yield claude([block(prose("rules", 3000), mended)], user(records(n, 100)))


def conversation_without_cache_control(mended):
    for messages in _conversations(3, 6, 500):
        yield claude([block(prose("rules", 1200), mended)], *messages, **(MARK if mended else {}))


def only_the_system_prompt_marked(mended):
    for messages in _conversations(2, 7, 600):
        yield claude([block(prose("rules", 1200), True)], *messages, **(MARK if mended else {}))


def mark_after_what_changes(mended):
    for n in range(12):
        yield claude([block(prose("rules", 3000), mended)], user([block(prose(n, 600), not mended)]))


def examples_without_cache_control(mended):
    examples = [{"role": ("user", "assistant")[n % 2], "content": [block(prose(n, 300))]} for n in range(8)]
    examples[-1]["content"][0] |= MARK if mended else {}
    for n in range(12):
        yield claude("Label the ticket.", *examples, user(prose(("ticket", n), 60)))


def timestamp_before_a_mark(mended):
    for n in range(12):
        rules = prose("rules", 3000)
        system = [block(rules, True), block(_time(n))] if mended else [block(f"{_time(n)}\n{rules}", True)]
        yield claude(system, user(prose(n, 60)))


def timestamp_first(mended, rules=None, calls=12):
    rules = rules or prose("rules", 4500)
    for n in range(calls):
        yield chat(f"{rules}\n{_time(n)}" if mended else f"{_time(n)}\n{rules}", user(prose(n, 60)))


def timestamp_in_one_long_line(mended):
    return timestamp_first(mended, prose("rules", 3000, " "))


def timestamp_in_chinese(mended):
    return timestamp_first(mended, chinese("rules", 3000))


def id_after_the_introduction(mended):
    for n in range(12):
        parts = [prose("introduction", 400), f"Request {random.Random(n).getrandbits(128):x}", prose("rules", 3000)]
        instructions = "\n".join([parts[0], parts[2], parts[1]] if mended else parts)
        yield "/v1/responses", {"model": GPT, "instructions": instructions, "input": [user(prose(n, 60))]}


def question_before_the_document(mended):
    for n in range(12):
        question, document = f"Question {n}: {prose(n, 12)}", prose("contract", 4000)
        yield chat(None, user(f"{document}\n{question}" if mended else f"{question}\n{document}"))


def timestamp_in_a_conversation(mended):
    for n, (*history, last) in enumerate(_conversations(3, 5, 400)):
        rules = prose("rules", 1500)
        if mended:
            yield chat(rules, *history, last, user(_time(n)))
        else:
            yield chat(f"{_time(n)}\n{rules}", *history, last)


def shuffled_tools(mended):
    for n in range(9):
        tools = [tool(f"tool_{number}") for number in range(5)]
        random.Random(0 if mended else n).shuffle(tools)
        yield chat(prose("rules", 4000), user(prose(n, 60)), tools=tools)


def marked_one_off_documents(mended):
    for n in range(8):
        yield claude("Summarise.", user([block(prose(("document", n), 2000), not mended)]))


def marked_one_off_tails(mended):
    for n in range(8):
        yield claude([block(prose("rules", 1500), True)], user([block(prose(("document", n), 2000), not mended)]))
