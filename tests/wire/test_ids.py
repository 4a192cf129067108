import random
import struct

import numpy as np
import pyarrow as pa
import pytest

from tiermesh.client.edge_list import EdgeList
from tiermesh.graph.v1.ids_pb2 import IdChunk
from tiermesh.wire.errors import InvalidInputError, LimitExceededError
from tiermesh.wire.id_order import order_key
from tiermesh.wire.ids import MAX_ID_BYTES, IdAssembler, Ids, compacted, id_chunks

ASCENDING = [
    "-3",
    "0",
    "007",
    "7",
    "9",
    "10",
    str(2**64),
    "",
    "+1",
    "1\n",
    "1.5",
    "1" * 39,
    "B",
    "a",
    "é",
    "😀",
]


@pytest.mark.parametrize(
    "texts", [ASCENDING, ASCENDING[:6], ASCENDING[1:6], ASCENDING[3:6], ASCENDING[3:7], ASCENDING[7:], []]
)
def test_whole_numbers_sort_by_value_and_before_all_other_ids(texts):
    ids = Ids.of(random.Random(0).sample(texts, len(texts)))
    assert list(ids.take(ids.order())) == sorted(ids, key=order_key) == texts


@pytest.mark.parametrize("prefix", ["", "7", "é", "http://example.org/people/"])
def test_ids_that_differ_only_late_or_in_zero_bytes_sort_as_python_does(prefix):
    draw = random.Random(prefix)
    pieces = ["\0", "\0" * 7, "a", "a" * 8, "7", "-", "é", "è", "\U0010ffff"]
    for count in [0, 1, 2, 3, 10, 100, 3000] * 5:
        texts = [prefix + "".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(count)]
        ids = Ids.of(pa.array(["left out", *texts])[1:])
        assert list(ids.take(ids.order())) == sorted(texts, key=order_key)


@pytest.mark.parametrize(
    "values",
    [
        [5, "-1"],
        np.array([5, -1]),
        np.array(["5", "-1"]),
        pa.array(["x", "5", "-1"])[1:],
        pa.chunked_array([["5"], ["-1"]]),
        pa.array(["5", "-1"]).dictionary_encode(),
    ],
)
def test_ids_come_from_lists_and_arrays(values):
    ids = Ids.of(values)
    assert (list(ids), ids[-1], list(ids[1:])) == (["5", "-1"], "-1", ["-1"])
    assert ids.find([-1, "05", 5, -1]).tolist() == [1, -1, 0, 1]


@pytest.mark.parametrize(
    "values",
    ["ab", [1.0], [True], [None], ["\ud800"], pa.array(["a", None]), pa.array([1.5]), ["a" * 2**20 + "a"]],
)
def test_what_is_not_an_id_is_refused(values):
    with pytest.raises(InvalidInputError):
        Ids.of(values)


@pytest.mark.parametrize("count", [10, 10**6])
def test_numbers_are_compacted_alike_in_a_small_table_and_a_large_one(count):
    distinct, places = compacted(np.array([[9, 2], [2, 5]], np.uint32), count)
    assert (distinct.tolist(), places.tolist(), places.dtype) == ([2, 5, 9], [[2, 0], [0, 1]], np.uint32)


def test_a_table_crosses_the_wire_in_chunks_that_fit_a_message():
    ids, table = (
        Ids.of(["é" * (MAX_ID_BYTES // 2)] * 3 + [""] * 300_000 + ASCENDING),
        IdAssembler("ids", 1 << 30),
    )
    for chunk in id_chunks(ids):
        assert chunk.ByteSize() < 2 << 20
        table.add(chunk)
    assert table.result() == ids


@pytest.mark.parametrize(
    ("lengths", "text", "error", "message"),
    [
        (b"\1", b"a", InvalidInputError, "not 4 bytes each"),
        (struct.pack("<I", 2), b"a", InvalidInputError, "add up to 2"),
        (struct.pack("<2I", 1, 1), "é".encode(), InvalidInputError, "not all UTF-8"),
        (struct.pack("<I", 99), b"a" * 99, LimitExceededError, "past the limit of 50 bytes"),
    ],
)
def test_a_bad_chunk_is_refused(lengths, text, error, message):
    def assemble():
        table = IdAssembler("ids", 50)
        table.add(IdChunk(lengths=lengths, text=text))
        table.result()

    with pytest.raises(error, match=message):
        assemble()


@pytest.mark.parametrize("edges", [["ab"], [(1, 2), (1, 2, 3)], [(1, 2, "far")], [(1.5, 2)]])
def test_edges_are_pairs_or_triples(edges):
    with pytest.raises(InvalidInputError):
        EdgeList.of(edges)
