"""Blanks out what must not be stored or exported.

`presets` knows what addresses, numbers and keys look like, `media` finds encoded pictures and files, which are not
text, and `redactor` applies both, and the user's own patterns, to text and to JSON.
"""
