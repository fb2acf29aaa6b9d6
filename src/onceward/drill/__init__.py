"""Fault injection, grading and the demo helpdesk."""
