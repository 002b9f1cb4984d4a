"""Test cases: reading them from the files that people keep (`files`, `cases`), and making them from captured calls."""
