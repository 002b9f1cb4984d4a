"""The books as a file for other programs, which `tallygate export` writes.

`snapshot` writes a SQLite file. It takes the rows that `contents` chooses, and adds `cost_views` and `answer_search`.
`focus` writes the costs as a CSV file for finance tools. `whole_file` sees to it that a file appears complete
or not at all.
"""
