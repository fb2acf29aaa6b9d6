"""The configuration's models, and how they combine into the contract of one tool."""
