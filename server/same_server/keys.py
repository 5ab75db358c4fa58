"""The two bearer keys."""

import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from same_client.hosts import is_loopback
from same_server.settings import Settings
from same_train.checkpoints.files import publish

ADMIN_KEY_FILE = "admin.key"


@dataclass(frozen=True)
class Keys:
    admin: str = field(repr=False)
    api: str | None = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> "Keys":
        api = settings.api_key
        if not api and not is_loopback(settings.host):
            api = _stored(settings.data_dir / "api.key")
        return cls(settings.admin_key or _stored(settings.data_dir / ADMIN_KEY_FILE), api)

    def admit(self, presented: bytes, as_admin: bool) -> bool:
        if not as_admin and self.api is None:
            return True
        accepted = [self.admin] if as_admin or not self.api else [self.admin, self.api]
        return any([secrets.compare_digest(presented, key.encode()) for key in accepted])


def _stored(path: Path) -> str:
    if not path.exists() or not path.read_text().strip():
        # A temporary file is private from the moment that it exists.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            print(secrets.token_urlsafe(32), file=file)
        publish(Path(file.name), path)
    return path.read_text().strip()
