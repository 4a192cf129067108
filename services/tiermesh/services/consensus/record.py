"""One committee's certificates and evidence on disk, in the order of their issue, within a size."""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tiermesh.checks.ballots import packed_subject
from tiermesh.checks.certificates import Certificate, Evidence
from tiermesh.consensus.v1 import consensus_pb2 as pb
from tiermesh.services.consensus.database import Database, Entry
from tiermesh.wire.errors import InvalidInputError, NotFoundError
from tiermesh.wire.events import BALLOT_BYTES, Certified, event_message

if TYPE_CHECKING:
    from tiermesh.services.consensus.cutting import Cut

EVIDENCE_A_VALIDATOR = 8
_PAGE_BYTES = 1 << 20
# About what a row takes beside its message, with its index entries.
_ROW_BYTES = 256
_LOOK_AHEAD = 1024
_LARGE_WRITE_BYTES = 4 << 20
# Each statement hands the GIL round, and writes the table's counter.
_ROWS_A_STATEMENT = 64
# So many of the highest height's latest certificates stay, whatever their size, since validators need them.
_LEAST_KEPT = 16
_CERTIFICATES = "committee = ? AND offender = -1"
_SIZES = f"SELECT height, sequence, length(message) + {_ROW_BYTES} AS size FROM events"
_ONE = f"{_CERTIFICATES} AND height = ? AND subject = ?"
_BARE = f"{_ONE} AND NOT has_value"


@dataclass
class Cursor:
    """A watcher's place in the record."""

    from_height: int
    after: int
    #: What had been dropped when the watcher first came is no loss to it.
    known_dropped: int


class _Dropped(NamedTuple):
    """The certificates that have made room."""

    all_to_height: int = 0
    some_to_height: int = 0
    #: The highest among them.
    sequence: int = 0


class Record:
    """Calls of `append` must not overlap."""

    def __init__(self, database: Database, entry: Entry, max_bytes: int) -> None:
        self._database, self._entry, self._max_bytes = database, entry, max_bytes
        self._number = number = entry.number
        with database.reading() as db:
            query = "SELECT all_to_height, some_to_height, sequence FROM dropped WHERE committee = ?"
            self._dropped = _Dropped(*db.execute(query, (number,)).fetchone() or ())
            query = f"SELECT total(length(message) + {_ROW_BYTES}) FROM events WHERE {_CERTIFICATES}"
            self._size_bytes = int(db.execute(query, (number,)).fetchone()[0])
            query = "SELECT offender FROM events WHERE committee = ? AND offender >= 0"
            self._offences = Counter(offender for (offender,) in db.execute(query, (number,)))
            self.last_sequence = self._last_sequence(db)

    def append(self, events: Sequence["Cut | Certified | Evidence"]) -> None:
        """Those that are new are on disk when this returns. If it raises, none is."""
        size, offences = self._size_bytes, Counter[int]()
        with self._database.writing() as db:
            bare: list[Cut | Certified] = []
            for event in events:
                if isinstance(event, Evidence):
                    size, bare = size + self._add_certificates(db, bare), []
                    if self._offences[who := event.first.validator] + offences[who] < EVIDENCE_A_VALIDATOR:
                        row = self._row(event, who, event.first.packed()[:BALLOT_BYTES])
                        offences[who] += _insert(db, [row])
                elif isinstance(event, Certified) and event.value is not None:
                    size, bare = size + self._add_certificates(db, bare), []
                    size -= self._remove_bare(db, event)
                    size += self._add_certificates(db, [event])
                else:
                    bare.append(event)
            size += self._add_certificates(db, bare)
            large = size - self._size_bytes >= _LARGE_WRITE_BYTES
            size, dropped = self._trim(db, size)
            last = self._last_sequence(db)
            self._dropped = dropped  # Before any reader can miss a row.
        self._size_bytes, self.last_sequence = size, last
        self._offences.update(offences)
        if large:
            self._database.checkpoint_soon()

    def lacks(self, event: Certified) -> bool:
        with self._database.reading() as db:
            key = (self._number, event.height, _subject(event.certificate))
            row = db.execute(f"SELECT has_value FROM events WHERE {_ONE}", key).fetchone()
        return event.height > self._dropped.all_to_height and (
            not row or (event.value is not None and not row[0])
        )

    def missing_height(self, from_height: int) -> int:
        height = max(from_height, self._dropped.all_to_height + 1)
        last = min(height + _LOOK_AHEAD, 2**63 - 1)
        query = f"SELECT height FROM events WHERE {_CERTIFICATES} AND height BETWEEN ? AND ? AND has_value"
        with self._database.reading() as db:
            decided = {row[0] for row in db.execute(query, (self._number, min(height, last), last))}
        return next((each for each in range(height, last) if each not in decided), last)

    def top_height(self) -> int:
        with self._database.reading() as db:
            return self._top_height(db)

    def certificates(self, height: int) -> Iterator[pb.Event]:
        return self._all("events_by_subject", "offender = -1 AND height = ?", height)

    def evidence(self) -> Iterator[pb.Event]:
        return self._all("events_by_subject", "offender >= ?", 0)

    def cursor(self, from_height: int, token: str) -> Cursor:
        if not token:
            return Cursor(from_height, 0, self._dropped.sequence)
        nonce, *numbers = token.split("-")
        with contextlib.suppress(ValueError):
            after, known_dropped = map(int, numbers)
            if nonce == self._entry.nonce and after <= self.last_sequence:
                return Cursor(from_height, after, known_dropped)
        raise InvalidInputError(
            "the resume token is not from this committee on this worker: watch from a height"
        )

    def token(self, cursor: Cursor) -> str:
        return f"{self._entry.nonce}-{cursor.after}-{cursor.known_dropped}"

    def read(self, cursor: Cursor, until: int) -> Iterator[pb.Event]:
        """The events up to sequence number `until`. The cursor has passed each as it is given."""
        while cursor.after < until:
            page = self._page(
                "events_in_order", "sequence <= ? AND height >= ?", cursor.after, until, cursor.from_height
            )
            _, height, sequence = self._dropped
            if sequence > max(cursor.after, cursor.known_dropped) and cursor.from_height <= height:
                raise NotFoundError(
                    f"the watch fell behind: certificates up to height {height:,} are no longer kept"
                )
            for cursor.after, message in page:
                yield pb.Event.FromString(message)
            if not page:
                cursor.after = until

    def _all(self, index: str, condition: str, value: int) -> Iterator[pb.Event]:
        after = 0
        while page := self._page(index, condition, after, value):
            yield from (pb.Event.FromString(message) for _, message in page)
            after = page[-1][0]

    def _page(self, index: str, condition: str, after: int, *values: int) -> list[tuple[int, bytes]]:
        query = (
            f"SELECT sequence, message FROM events INDEXED BY {index}"
            f" WHERE committee = ? AND sequence > ? AND {condition} ORDER BY sequence LIMIT 1024"
        )
        page, size = [], 0
        with (
            self._database.reading() as db,
            contextlib.closing(db.execute(query, (self._number, after, *values))) as rows,
        ):
            for row in rows:
                page.append(row)
                if (size := size + len(row[1])) >= _PAGE_BYTES:
                    break
        return page

    def _add_certificates(self, db: sqlite3.Connection, events: Sequence["Cut | Certified"]) -> int:
        """Returns the growth in bytes."""
        kept, added = [each for each in events if each.height > self._dropped.all_to_height], 0
        for at in range(0, len(kept), _ROWS_A_STATEMENT):
            group = kept[at : at + _ROWS_A_STATEMENT]
            added += _insert(db, [self._certificate_row(each) for each in group])
        query = f"{_SIZES} ORDER BY sequence DESC LIMIT ?"
        return added and _number(db.execute(f"SELECT sum(size) FROM ({query})", (added,)))

    def _remove_bare(self, db: sqlite3.Connection, event: Certified) -> int:
        """One that brings the value takes the place of one without. Returns the bytes freed."""
        key = (self._number, event.height, _subject(event.certificate))
        if freed := _number(db.execute(f"SELECT sum(size) FROM ({_SIZES} WHERE {_BARE})", key)):
            db.execute(f"DELETE FROM events WHERE {_BARE}", key)
        return freed

    def _certificate_row(self, event: "Cut | Certified") -> tuple[object, ...]:
        if isinstance(event, Certified):
            return self._row(event, -1, _subject(event.certificate))
        return self._number, event.height, -1, event.subject, 0, event.message

    def _row(self, event: Certified | Evidence, offender: int, subject: bytes) -> tuple[object, ...]:
        message = event_message(event)
        has_value = int(message.HasField("value"))
        return self._number, event.height, offender, subject, has_value, message.SerializeToString()

    def _trim(self, db: sqlite3.Connection, size: int) -> tuple[int, _Dropped]:
        """Drop the lowest heights until the rest fit, and then the oldest of the highest height."""
        if size <= self._max_bytes:
            return size, self._dropped
        (height, reached, sequence), top = self._dropped, self._top_height(db)
        query = f"{_SIZES} INDEXED BY events_by_subject WHERE {_CERTIFICATES} AND height < ? ORDER BY height"
        with contextlib.closing(db.execute(query, (self._number, top))) as rows:
            for row in rows:
                if size <= self._max_bytes and row[0] > height:
                    break
                height, sequence, size = row[0], max(sequence, row[1]), size - row[2]
        db.execute(f"DELETE FROM events WHERE {_CERTIFICATES} AND height <= ?", (self._number, height))
        if size > self._max_bytes and (oldest := self._oldest(db, size - self._max_bytes)):
            db.executemany("DELETE FROM events WHERE sequence = ?", [(each,) for each in oldest])
            reached, sequence, size = top, max(sequence, *oldest), size - sum(oldest.values())
        dropped = _Dropped(height, max(height, reached), sequence)
        db.execute("INSERT OR REPLACE INTO dropped VALUES (?, ?, ?, ?)", (self._number, *dropped))
        return size, dropped

    def _oldest(self, db: sqlite3.Connection, wanted_bytes: int) -> dict[int, int]:
        """The sizes, by sequence number, of the certificates that must go to free so much."""
        in_order = f"{_SIZES} INDEXED BY events_in_order WHERE {_CERTIFICATES}"
        latest = db.execute(f"{in_order} ORDER BY sequence DESC LIMIT {_LEAST_KEPT}", (self._number,))
        query, sizes = f"{in_order} AND sequence < ? ORDER BY sequence", {}
        with contextlib.closing(db.execute(query, (self._number, latest.fetchall()[-1][1]))) as rows:
            for _, sequence, size in rows:
                sizes[sequence] = size
                if (wanted_bytes := wanted_bytes - size) <= 0:
                    break
        return sizes

    def _top_height(self, db: sqlite3.Connection) -> int:
        return _number(db.execute(f"SELECT max(height) FROM events WHERE {_CERTIFICATES}", (self._number,)))

    def _last_sequence(self, db: sqlite3.Connection) -> int:
        """Of any committee, since this one's last may have been dropped."""
        return _number(db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = 'events'"))


def _insert(db: sqlite3.Connection, rows: Sequence[tuple[object, ...]]) -> int:
    """Returns how many were new."""
    query = "INSERT OR IGNORE INTO events VALUES " + ", ".join(["(NULL, ?, ?, ?, ?, ?, ?)"] * len(rows))
    return db.execute(query, [value for row in rows for value in row]).rowcount


def _subject(certificate: Certificate) -> bytes:
    return packed_subject(certificate.height, certificate.round, certificate.type, certificate.block_id)


def _number(rows: Any) -> int:
    return int(rows.fetchall()[0][0] or 0)
