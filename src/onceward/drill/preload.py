"""Imported once by the process that proxies under test are forked from, so that each starts warm."""

import importlib

from onceward.policy.config.contracts import Contract
from onceward.policy.config.resolved import ResolvedContract

for module in ("onceward.drill.subject", "onceward.cli", "cel_expr_python.cel", "jsonschema_rs"):
    importlib.import_module(module)
Contract.model_rebuild()
ResolvedContract.model_rebuild()
