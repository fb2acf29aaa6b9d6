"""A catalog made from a listing alone."""

from types import SimpleNamespace

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.target import Target
from onceward.policy.config.root import Config
from onceward.policy.config.servers import ServerConfig


def tool(name, *arguments, required=(), **hints):
    schema = {"properties": {argument: {} for argument in arguments}, "required": list(required)}
    return {"name": name, "inputSchema": schema, "annotations": hints}


def catalog(name, tools, contracts=None, *, preset=None, version="1"):
    info = {"serverInfo": {"name": name, "version": version}}
    server = SimpleNamespace(
        name="it", config=ServerConfig(preset=preset), target=Target("", "", ""), listeners=[], info=info, tools=tools
    )
    return Catalog(Config.model_validate({"tools": contracts or {}}), [server], home=None)
