"""How a downstream server is configured."""

from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from onceward.policy.fields import Model, Names


class ServerConfig(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    inherit_env: bool = False
    """Hand the child our whole environment less `ONCEWARD_*`, as `wrap` does, and not the short allowlist."""
    target_env: Names = []
    """Variables that choose which system the command writes to."""

    url: str | None = None
    headers: dict[str, str] = {}

    era: Literal["auto", "handshake", "stateless"] = "auto"
    """Which of MCP's two eras to speak to it in."""

    prefix: str | None = None
    allow: Names | None = None
    deny: Names = []
    account: str | None = None
    """The downstream account that writes are made as, for the record."""

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if self.command and self.url:
            raise ValueError("give `command` or `url`, not both")
        return self
