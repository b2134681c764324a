"""What the servers of a persistent service are told at their start. Not a public interface."""

import dataclasses
import json
import secrets
import sys
from dataclasses import dataclass, field
from typing import Any

from hetstage.service.service_folder import ServiceFolder

DEFAULT_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class StartOptions:
    servers: int
    #: Arguments of `make_settings`, with absolute paths, and `patience`. A takeover reuses them.
    options: dict[str, Any]
    restore: str = ""
    salvage: bool = False
    from_saved: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def argv(self, service: ServiceFolder) -> list[str]:
        # In hexadecimal, as some launchers pass arguments through a shell.
        text = json.dumps(dataclasses.asdict(self)).encode().hex()
        return [sys.executable, "-um", "hetstage.service._persistent_main", str(service.path), text]
