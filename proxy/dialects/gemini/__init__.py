"""Google's own API for Gemini, at the Gemini API's paths and at Vertex AI's.

`api` has what all its endpoints share. `generating`, `embedding` and `other` are the dialects. `contents` reads a
request's turns, and `candidates` a reply's answers and what hosted tools add to the bill.
"""
