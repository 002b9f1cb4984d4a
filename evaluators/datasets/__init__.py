"""Test cases: reading them from the files that people keep, and making them from captured calls.

`files` turns a file into rows. `other_tools` gives a row's fields the names of a case's, helped by `field_names` and
`promptfoo`. `cells`, `literals` and `tool_calls` read each field as people write it, and `cases` checks the result.
`export` goes the other way, from a call to a case.
"""
