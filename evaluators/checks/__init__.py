"""Evaluators that need no model: citations, refusals and tool calls. They are quick, free and repeatable."""
