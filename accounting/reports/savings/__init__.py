"""Where money can be saved.

`reading` takes calls from the books, and `features` groups them. `repeats` finds how much of each prompt had been sent
before. `whole_calls`, `caching`, `tools` and `models` each make `findings` of some kinds, and `report` asks them in
the order that keeps any money from being counted twice.
"""
