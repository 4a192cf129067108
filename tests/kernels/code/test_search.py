import ctypes
import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ast_grep_py import SgRoot

from tests.kernels.code.samples import PYTHON_PATTERNS, SAMPLES
from tests.support import host_compiler
from tiermesh.bench.synthesis import common_patterns, standard_library
from tiermesh.kernels import code
from tiermesh.kernels.code.positions import Positions

PARSER = code.Parser()


def corpus_of(device, source, language="python"):
    return code.build_corpus(device, PARSER.parse([code.SourceFile("a", source.encode(), language)]))


def found(device, pattern, source, language="python"):
    """Each match's text, with its bindings'."""
    matches = code.search(corpus_of(device, source, language), [code.compile_pattern(language, pattern)])
    data = source.encode()
    return [
        (
            data[m.start_byte : m.end_byte].decode(),
            {n: data[a:b].decode() for n, (a, b) in m.bindings.items()},
        )
        for m in matches
    ]


def texts(*arguments):
    return [text for text, _ in found(*arguments)]


def peer(pattern, source, language="python"):
    return [node.text() for node in SgRoot(source, language).root().find_all(pattern=pattern)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The standard library, 100 patterns, and the place of each of ast-grep's matches."""
    files = [code.SourceFile(str(path), path.read_bytes()) for path in standard_library()]
    patterns = [*dict.fromkeys([*PYTHON_PATTERNS, *common_patterns(files, 100)])][:100]
    expected = [set() for _ in patterns]
    rules = ({"id": str(n), "language": "python", "rule": {"pattern": p}} for n, p in enumerate(patterns))
    (file := tmp_path_factory.mktemp("peer") / "rules.yml").write_text("\n---\n".join(map(json.dumps, rules)))
    scan = ["ast-grep", "scan", "--rule", file, "--json=stream", *(each.path for each in files)]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output = subprocess.run(scan, check=True, capture_output=True, env={"PATH": path}).stdout
    for match in map(json.loads, output.splitlines()):
        start, offsets = match["range"]["start"], match["range"]["byteOffset"]
        place = (start["line"] + 1, start["column"] + 1, offsets["start"], offsets["end"])
        expected[int(match["ruleId"])].add((match["file"], *place))
    return PARSER.parse(files), patterns, expected


def test_100_patterns_match_the_standard_library_as_in_ast_grep(device, library):
    parsed, patterns, expected = library
    corpus, ours = code.build_corpus(device, parsed), [set() for _ in patterns]
    positions = [Positions(file.content) for file in corpus.files]
    for m in code.search(corpus, [code.compile_pattern("python", pattern) for pattern in patterns]):
        place = (*positions[m.file].of(m.start_byte), m.start_byte, m.end_byte)
        ours[m.pattern].add((corpus.files[m.file].path, *place))
    assert {p: sorted(a ^ b)[:3] for p, a, b in zip(patterns, ours, expected, strict=True) if a != b} == {}
    assert sum(map(bool, ours)) > 95
    assert (corpus.size_bytes + sum(len(file.content) for file in corpus.files)) / corpus.node_count <= 48


@pytest.mark.parametrize("language", SAMPLES)
def test_each_language_matches_and_binds_as_in_ast_grep(device, language):
    source, patterns = SAMPLES[language]
    root, corpus, data = SgRoot(source, language).root(), corpus_of(device, source, language), source.encode()
    for text in patterns:
        pattern = code.compile_pattern(language, text)
        singles = [name for name in pattern.variables if name not in pattern.sequences]
        ours = [
            [
                data[slice(*span)].decode()
                for span in [(m.start_byte, m.end_byte), *map(m.bindings.get, singles)]
            ]
            for m in code.search(corpus, [pattern])
        ]
        assert ours, text
        assert ours == [
            [n.text(), *(n[name].text() for name in singles)] for n in root.find_all(pattern=text)
        ], text


@pytest.mark.parametrize(
    ("language", "pattern", "source", "expected"),
    [
        ("python", "f($$$A, $B)", "f(1, 2)", [("f(1, 2)", {"A": "1", "B": "2"})]),
        ("python", "f($$$A, x)", "f(x, 1, x)", [("f(x, 1, x)", {"A": "x, 1"})]),
        (
            "python",
            "f($$$A, $X, $$$B, $X)",
            "f(1, 2, 3, 2)",
            [("f(1, 2, 3, 2)", {"A": "1", "X": "2", "B": "3"})],
        ),
        ("python", 'f("a\\n")', 'f("b\\n")', []),
        ("python", "$A == $A", '"a\\n" == "b\\n"', []),
        ("go", "fmt.Println($A)", "package a\nfunc f() { fmt.Println(1) }", [("fmt.Println(1)", {"A": "1"})]),
        ("rust", "Vec<$A>", "fn f(a: Vec<u8>) {}", [("Vec<u8>", {"A": "u8"})]),
        ("rust", "0 => $A", "fn f() { match a { 0 => b } }", [("0 => b", {"A": "b"})]),
        ("typescript", "Array<$A>", "let a: Array<B>", [("Array<B>", {"A": "B"})]),
        (
            "go",
            "case $A: $$$B",
            "func f() { switch a { case 1: b() } }",
            [("case 1: b()", {"A": "1", "B": "b()"})],
        ),
        ("c", "f($A)", "int g() { return f(1); }", [("f(1)", {"A": "1"})]),
    ],
)
def test_where_ast_grep_is_wrong(device, language, pattern, source, expected):
    assert found(device, pattern, source, language) == expected
    assert peer(pattern, source, language) != [text for text, _ in expected]


def test_byte_offsets_and_character_columns(device):
    source = '\ufeffs = "é😀"; f(1)\r\nf("é"); f(2)'
    matches, positions = (
        code.search(corpus_of(device, source), [code.compile_pattern("py", "f($A)")]),
        Positions(source.encode()),
    )
    assert [(m.start_byte, *positions.of(m.start_byte)) for m in matches] == [
        (17, 1, 11),
        (23, 2, 1),
        (32, 2, 9),
    ]


def fits(pattern, items, bound):
    """A plain backtracking matcher for argument lists. Only the first of them may be an empty run."""
    if not pattern:
        return not items
    head, rest = pattern[0], pattern[1:]
    if head.startswith("$$$"):
        least = bool(bound.get("begun")) and not rest
        return any(fits(rest, items[n:], bound | {"begun": True}) for n in range(least, len(items) + 1))
    wanted = bound.get(head, items[:1]) if head.startswith("$") else [head]
    return (
        bool(items)
        and items[:1] == wanted
        and fits(rest, items[1:], bound | {head: items[:1], "begun": True})
    )


def random_lists():
    draw = random.Random(1)
    calls = sorted({tuple(draw.choices("abc", k=draw.randint(1, 6))) for _ in range(150)})
    lists = {tuple(draw.choices(["a", "b", "$X", "$Y", "$$$"], k=draw.randint(1, 5))) for _ in range(300)}
    lists = sorted(each for each in lists if ("$$$", "$$$") not in itertools.pairwise(each))
    source = "".join(f"f({', '.join(call)})\n" for call in calls)
    return calls, lists, source, [code.compile_pattern("python", f"f({', '.join(each)})") for each in lists]


def test_runs_and_repeats_agree_with_a_plain_matcher(device):
    calls, lists, source, patterns = random_lists()
    ours = [
        (source.count("\n", 0, m.start_byte), m.pattern)
        for m in code.search(corpus_of(device, source), patterns)
    ]
    assert ours == [
        (c, p) for c, call in enumerate(calls) for p, each in enumerate(lists) if fits(each, list(call), {})
    ]


def test_the_gpu_matcher_on_the_host_agrees_with_the_cpu(cpu, tmp_path):
    harness = """
    #include "code/match.cuh"
    extern "C" int at(const unsigned short* kind, const u32* size, const u64* shape, const u32* start,
                      const u32* end, const Step* steps, const u64* shapes, u32* row, u32* spans,
                      int count, u32 root) {
      Taken taken;
      const int outcome = match({kind, size, shape}, steps, shapes, count, root, taken);
      if (outcome == MATCH) report({kind, size, shape}, start, end, steps, count, taken, row, spans);
      return outcome;
    }"""
    at = host_compiler.load(harness, tmp_path).at
    _, _, source, patterns = random_lists()
    for language, text, own in [
        ("python", source[:400], patterns[::4]),
        ("javascript", *SAMPLES["javascript"]),
    ]:
        corpus = corpus_of(cpu, text, language)
        for pattern in (code.compile_pattern(language, p) if isinstance(p, str) else p for p in own):
            row, spans, ours = np.zeros(3, np.uint32), np.zeros((len(pattern.variables), 2), np.uint32), []
            arrays = [corpus._arrays[name] for name in ("kind", "size", "shape", "start", "end")]
            pointers = [
                ctypes.c_void_p(a.ctypes.data) for a in (*arrays, pattern._steps, pattern._shapes, row, spans)
            ]
            for root in range(corpus.node_count):
                if at(*pointers, len(pattern._steps), root):
                    ours.append((*row.tolist(), [tuple(span) for span in spans.tolist()]))
            expected = code.search(corpus, [pattern])
            assert ours == [
                (m.start_byte, m.end_byte, m.covered_end_byte, [*m.bindings.values()]) for m in expected
            ]


def test_a_repeated_run_must_be_equal(device):
    source = "f(1, 2) == g(1, 2,)\nf() == g()\nf(1) == g(2)\nf(1) == g(1, 1)"
    assert texts(device, "f($$$A) == g($$$A)", source) == ["f(1, 2) == g(1, 2,)", "f() == g()"]


def test_a_lone_variable_is_every_named_node_of_its_language(device):
    files = [code.SourceFile("a.py", b"x"), code.SourceFile("b.js", b"y + 1")]
    matches = code.search(
        code.build_corpus(device, PARSER.parse(files)), [code.compile_pattern("python", "$_")]
    )
    assert [(m.file, m.bindings) for m in matches] == [(0, {})] * len(peer("$_", "x"))


def test_a_file_with_syntax_errors_is_still_searched(device):
    assert texts(device, "f($A)", "f(1)\nx = = 3\nf(2)\n") == ["f(1)", "f(2)"]


def test_binary_huge_and_deep_files_are_skipped(cpu):
    contents = {
        "binary.py": b"f(1)\0",
        "wide.py": "f(1)".encode("utf-16"),
        "huge.py": b"#" * (code.MAX_FILE_BYTES + 1),
        "deep.py": b"(" * 20_000 + b")" * 20_000,
        "notes.txt": b"f(1)",
        "mac.py": b"x\rf(1)\r",
        "empty.py": b"",
        "latin.py": b"f('\xe9')",
    }
    parsed = PARSER.parse(code.SourceFile(*each) for each in contents.items())
    assert {path: why.split()[2] for path, why in parsed.skipped.items()} == {
        "binary.py": "binary",
        "wide.py": "UTF-16:",
        "huge.py": "larger",
        "deep.py": "nested",
        "notes.txt": "names",
        "mac.py": "CR",
    }
    assert len(code.search(code.build_corpus(cpu, parsed), [code.compile_pattern("python", "f($A)")])) == 1


def test_updates_equal_a_fresh_corpus_and_parse_only_new_content(device):
    draw, parser, now = random.Random(2), code.Parser(), {}
    corpus, patterns = code.build_corpus(device, parser.parse([])), [code.compile_pattern("python", "f($A)")]
    assert list(code.search(corpus, patterns)) == []
    for _ in range(12):
        changed = {f"{draw.randrange(8)}.py": b"f(1)\n" * draw.randrange(3) for _ in range(2)}
        removed = {f"{draw.randrange(8)}.py"} - changed.keys()
        now = {path: content for path, content in (now | changed).items() if path not in removed}
        corpus = code.update_corpus(
            corpus, parser.parse(code.SourceFile(*e) for e in changed.items()), removed
        )
        assert [(corpus.files[m.file].path, m.start_byte) for m in code.search(corpus, patterns)] == [
            (path, start) for path in sorted(now) for start in range(0, len(now[path]), 5)
        ]
    assert parser.parsed == 3


@pytest.mark.parametrize(
    ("language", "pattern", "cause"),
    [
        ("python", "f($A", "does not parse"),
        ("python", "a = = 1", "does not parse"),
        ("javascript", "f($A))", "does not parse|one node"),
        ("rust", "fn (", "does not parse"),
        ("go", "if {", "does not parse"),
        ("c", "a; b;", "one node"),
        ("python", "a\nb", "one node"),
        ("python", " ", "empty"),
        ("python", "$$$A", "around"),
        ("python", "f($$A)", "one dollar sign, or three"),
        ("python", "f($A, $$$A)", "both"),
        ("python", "[" + "1," * 200 + "]", "more than 256 nodes"),
        ("python", "(" * 3000 + ")" * 3000, "nested"),
        ("cobol", "a", "no language"),
    ],
)
def test_a_bad_pattern_is_refused_by_its_cause(language, pattern, cause):
    with pytest.raises(ValueError, match=cause):
        code.compile_pattern(language, pattern)


def test_too_many_matches_or_ways_to_match_are_errors(device):
    corpus = corpus_of(device, f"[{', '.join(map(str, range(300)))}]")
    with pytest.raises(ValueError, match="more than 10 matches"):
        code.search(corpus, [code.compile_pattern("python", "$_")], max_matches=10)
    with pytest.raises(ValueError, match="too many ways"):
        code.search(corpus, [code.compile_pattern("python", "[$$$, $A, $$$, $B, $$$, $C, $$$, $A]")])


def test_compiling_a_pattern_loads_no_numba():
    script = "import sys; from tiermesh.kernels import code; code.compile_pattern('python', 'f($X, 1)')"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'numba' not in sys.modules"], check=True)
