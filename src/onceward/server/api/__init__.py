"""The JSON API through which a program acts for an operator."""
