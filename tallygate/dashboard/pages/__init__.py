"""One module a page. Each reads the books and returns the values that its template shows."""
