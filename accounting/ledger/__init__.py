"""The booked calls.

Writing: the `bookkeeper` takes calls from the journal, and `booking` stores them with their `rollups` and the caps'
accounts (`cap_store`) in one transaction. `repricing` and `copying` go through `booking` too.
Reading: a `selection` says which calls are meant, and `call_store` and `call_search` fetch them.
"""
