"""Jobs in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from same_client.schemas import Job
from same_train.errors import NotFound, check_format

FORMAT = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY,
    status TEXT NOT NULL,
    job TEXT NOT NULL,
    idempotency_key TEXT UNIQUE,
    upload_digest TEXT
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class JobTable:
    """Each call is one durable transaction, and may come from any thread or process."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "jobs.sqlite"
        with self._connect() as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            check_format("jobs.sqlite", found, FORMAT)
            if not found:
                database.executescript(_SCHEMA)

    def add(self, job: Job, key: str | None = None, digest: str | None = None) -> None:
        with self._connect() as database:
            row = job.id, job.status, job.model_dump_json(), key, digest
            database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", row)

    def update(self, job: Job) -> None:
        with self._connect() as database:
            row = job.status, job.model_dump_json(), job.id
            database.execute("UPDATE jobs SET status = ?, job = ? WHERE id = ?", row)

    def remove(self, job: Job) -> None:
        with self._connect() as database:
            database.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def all(self) -> list[Job]:
        """Oldest first."""
        return self._select("TRUE")

    def find(self, reference: str) -> Job:
        """By its id, or the latest job of the task with that name."""
        found = self._select("id = ?", reference) or self._select(
            "json_extract(job, '$.name') = ?", reference
        )
        if not found:
            raise NotFound(f"There is no job or task {reference[:100]!r}.")
        return found[-1]

    def by_key(self, key: str) -> tuple[str, str] | None:
        """The id and the upload's digest of the job that was posted with an Idempotency-Key."""
        with self._connect() as database:
            query = "SELECT id, upload_digest FROM jobs WHERE idempotency_key = ?"
            return database.execute(query, (key,)).fetchone()

    def _select(self, condition: str, *values: str) -> list[Job]:
        with self._connect() as database:
            query = f"SELECT job FROM jobs WHERE {condition} ORDER BY rowid"
            return [Job.model_validate_json(row[0]) for row in database.execute(query, values)]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            yield database
