import bz2
import gzip
import lzma
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aalstm_absa import InputError
from aalstm_absa.app.data.vectors import read_vectors
from aalstm_absa.app.models.inputs.words import split_words

TEXT = "Tea 1 2\nat home 3 4\nat 5 6\ntea 7 8\nPie 9 10\nlast 11 12\n"
BINARY = b"4 2\n" + b"".join(
    key + struct.pack("<2f", *values) + b"\n"
    for key, values in {
        b"tea ": (7, 8),
        b"caf\xc3 ": (8, 8),
        b"at ": (5, 6),
        b"Pie ": (9, 10),
    }.items()
)


@pytest.fixture
def read(tmp_path):
    def read(content, needed, extra=0):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        found = read_vectors(tmp_path / "file", needed, extra, str.lower)
        return {word: vector.tolist() for word, vector in found.items()}

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "6 2\n" + TEXT.replace("\n", " \n"),
        TEXT.replace("\n", "\r\n\r\n").replace(" ", "\t").encode("utf-16"),
        *(module.compress(TEXT.encode()) for module in (gzip, bz2, lzma)),
        BINARY,
        gzip.compress(BINARY.replace(b"A\n", b"A")),
    ],
    ids=[
        "glove",
        "word2vec",
        "windows",
        "gzip",
        "bzip2",
        "xz",
        "binary",
        "binary without line breaks",
    ],
)
def test_a_words_own_entry_wins(read, content):
    found = read(content, {"tea", "at", "pie", "absent"})
    assert found == {"tea": [7, 8], "at": [5, 6], "pie": [9, 10]}


def test_odd_keys_are_skipped_and_counted_and_poor_coverage_is_a_warning(train, tmp_path):
    assert "covers 13 of the 13 training words, 100.0% of the text" in train("--epochs", 1).err
    (tmp_path / "vectors.txt").write_bytes(b"tea 7 1 2\ncaf\xe9 1 2\ntea 3 4\nb 1 2\n")
    shown = train("--epochs", 1, "--overwrite").err
    assert "skipped, key with a space: 1 (first at line 1)" in shown
    assert "skipped, key that is not UTF-8: 1 (first at line 2)" in shown
    assert "warning, covers 1 of the 13 training words" in shown


def test_extra_words_come_from_the_top(read):
    assert read(TEXT, {"last"}, extra=2) == {"tea": [7, 8], "at": [5, 6], "last": [11, 12]}


@given(
    st.dictionaries(
        st.text(st.characters(categories=["Lo", "Nd", "P", "So"]), min_size=1, max_size=5).map(
            str.lower
        ),
        st.lists(st.floats(-9, 9, width=32), min_size=3, max_size=3),
        min_size=1,
    )
)
def test_any_table_comes_back(read, table):
    text = "".join(f"{word} {' '.join(map(repr, row))}\n" for word, row in table.items())
    assert read(text, set(table)) == table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\ntea 1\n", "line 2: expected a word and 2 finite numbers"),
        ("tea 1e99 2\n", "line 1: expected a word and 2 finite numbers"),
        ("3 2\ntea 1 2\n", "is cut short"),
        (b"2 2\ntea \0\0\x80?\0\0\0@\n", "is cut short"),
        (b"\xba\x16O/\x0c\0\0\0", "line 1: holds a NUL, so the file is binary.*order mark$"),
        ("text,aspect\n", "line 1: expected a word and its vector"),
        ("pie 1 2\n", "has a vector for none"),
    ],
)
def test_broken_vectors(read, content, message):
    with pytest.raises(InputError, match=f"file: {message}"):
        read(content, {"tea"})


def test_words_in_any_script():
    assert split_words("I DON\u2019T like it's $3.50 sun-dried...") == [
        *("i", "do", "n't", "like", "it", "'s", "$", "3.50", "sun", "-", "dried", "...")
    ]
    assert split_words("寿司はOK 👍🏽 खाना अच्छा") == [
        "寿",
        "司",
        "は",
        "ok",
        "👍🏽",
        "खाना",
        "अच्छा",
    ]
