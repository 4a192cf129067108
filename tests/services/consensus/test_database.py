import threading

from tiermesh.services.consensus.database import FILE_NAME, Database


def write(database, size_bytes):
    with database.writing() as db:
        db.execute("INSERT INTO events VALUES (NULL, 1, 1, -1, randomblob(8), 0, zeroblob(?))", (size_bytes,))


def test_the_log_shrinks_again_after_a_large_write(tmp_path):
    database, log = Database(tmp_path), tmp_path / f"{FILE_NAME}-wal"
    write(database, 80 << 20)
    assert log.stat().st_size > 80 << 20
    write(database, 1)
    assert log.stat().st_size <= 64 << 20


def test_a_write_stands_although_no_thread_can_start_for_its_checkpoint(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    database = Database(tmp_path)
    write(database, 1)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        database.checkpoint_soon()
    with database.reading() as db:
        assert db.execute("SELECT count(*) FROM events").fetchone() == (1,)
