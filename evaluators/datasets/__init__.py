"""Test cases: reading them from the files that people keep, and making them from captured calls.

`files` turns a file into rows, `cells` reads each field as people write it, and `cases` checks the result.
`export` goes the other way, from a call to a case.
"""
