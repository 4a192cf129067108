"""A consensus worker's durable state, in one SQLite file: committees, certificates and evidence."""

import contextlib
import secrets
import threading
from dataclasses import dataclass
from pathlib import Path

from tiermesh.checks.committees import Committee
from tiermesh.services.host import database
from tiermesh.wire.errors import UnavailableError
from tiermesh.wire.sqlite import DURABLE, Format

FILE_NAME = "consensus.db"
# A certificate of 100 votes is 7.6 kB.
_PAGE_BYTES = 16_384
# A commit that takes the log past this moves it into the file by itself, and the next one cuts it back.
_LOG_BYTES = 64 << 20

_MIGRATIONS = (
    """
    CREATE TABLE committees (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id BLOB NOT NULL UNIQUE,
        creator TEXT NOT NULL,
        nonce TEXT NOT NULL,  -- In resume tokens, so that none outlives the committee's deletion
        validators INTEGER NOT NULL,
        message BLOB NOT NULL  -- tiermesh.consensus.v1.Committee
    );
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        committee INTEGER NOT NULL,
        height INTEGER NOT NULL,
        offender INTEGER NOT NULL,  -- The validator that evidence is against, and -1 for a certificate
        subject BLOB NOT NULL,  -- The start of a packed vote
        has_value INTEGER NOT NULL,
        message BLOB NOT NULL  -- tiermesh.consensus.v1.Event
    );
    CREATE INDEX events_in_order ON events (committee, sequence, height);
    CREATE UNIQUE INDEX events_by_subject ON events (committee, offender, height, subject);
    CREATE TABLE dropped (  -- The certificates that have made room
        committee INTEGER PRIMARY KEY,
        all_to_height INTEGER NOT NULL,
        some_to_height INTEGER NOT NULL,
        sequence INTEGER NOT NULL  -- The highest among them
    );
    """,
)


@dataclass(frozen=True)
class Entry:
    """A committee, as it is listed."""

    number: int
    creator: str
    nonce: str
    validators: int


class Database(database.Database):
    def __init__(self, state_dir: Path | None) -> None:
        log = f"wal_autocheckpoint = {_LOG_BYTES // _PAGE_BYTES}", f"journal_size_limit = {_LOG_BYTES}"
        form = Format(
            migrations=_MIGRATIONS, first_pragmas=(f"page_size = {_PAGE_BYTES}",), pragmas=(*DURABLE, *log)
        )
        super().__init__(state_dir, FILE_NAME, form)

    def checkpoint_soon(self) -> None:
        """Move the log into the file on another thread, so that the last write's answer does not wait."""

        def checkpoint() -> None:
            # What is in the log is safe there, and the next write reports a disk that fails.
            with contextlib.suppress(UnavailableError), self.reading() as db:
                db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

        with contextlib.suppress(RuntimeError):  # With no thread to be had, a later commit does it.
            threading.Thread(target=checkpoint, name="checkpoint").start()

    def entries(self) -> dict[bytes, Entry]:
        """By the committee's id."""
        with self.reading() as db:
            rows = db.execute(
                "SELECT id, number, creator, nonce, validators FROM committees ORDER BY 2"
            ).fetchall()
        return {row[0]: Entry(*row[1:]) for row in rows}

    def committee(self, entry: Entry) -> Committee:
        with self.reading() as db:
            row = db.execute("SELECT message FROM committees WHERE number = ?", (entry.number,)).fetchone()
        return Committee.from_bytes(row[0])

    def add(self, committee: Committee, creator: str) -> Entry:
        listed = (creator, secrets.token_hex(8), len(committee))
        with self.writing() as db:
            row = (committee.id, *listed, committee.to_bytes())
            query = "INSERT INTO committees VALUES (NULL, ?, ?, ?, ?, ?)"
            return Entry(db.execute(query, row).lastrowid or 0, *listed)

    def delete(self, entry: Entry) -> None:
        with self.writing() as db:
            db.execute("DELETE FROM committees WHERE number = ?", (entry.number,))
            db.execute("DELETE FROM events WHERE committee = ?", (entry.number,))
            db.execute("DELETE FROM dropped WHERE committee = ?", (entry.number,))
