"""Read-only views of the ledger for operators, shared by the commands and the console.

Nothing here contains SQL or changes a step. A report calls the queries in `store/tables/`, hides the fields that a
contract's `redact` names, and puts the result into words.

Many functions take a `tenant`. It is the one tenant that the operator may see, or None if they may see all.

Only `approval_view` may import pydantic, so that the commands which just read the ledger start quickly.
"""
