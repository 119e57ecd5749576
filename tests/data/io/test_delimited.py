"""Each variant of a delimited file gives the same network, or an error that names the line."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from srn_torch import UserError, read_network
from srn_torch.data.io.formats import streams

HEADER = "user,item,rating\n"
BODY = "1,10,3.5\n2,11,4\n3,10,0.5\n"
CLEAN = HEADER + BODY
ROWS = [[1, 10, 3.5], [2, 11, 4], [3, 10, 0.5]]
LONG = HEADER + "".join(f"{user},{user % 7},{user % 5}\n" for user in range(300))

SAME = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "runs of spaces": "  user   item rating\n  1   10    3.5 \n 2 11  4\n   3  10 0.5\n",
    "spaces and tabs": "1 10\t3.5\n2 11\t4\n3 10\t0.5\n",
    "aligned tabs": "user\titem\trating\n1\t\t10\t3.5\n2\t\t11\t\t4\n3\t10\t0.5\n",
    "space after comma": CLEAN.replace(",", ", "),
    "space after comma, no header": BODY.replace(",", ", "),
    "space before quote": '"user", "item", "rating"\n"1", "10", "3.5"\n"2", "11", "4"\n"3", "10", "0.5"\n',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": "1 10 3,5\n2 11 4,0\n3 10 0,5\n",
    "quoted decimal commas": HEADER + '1,10,"3,5"\n2,11,4\n3,10,"0,5"\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + BODY,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "comments": "# Ratings, as of 'today\n% more\n#tight\n" + CLEAN,
    "comments, no header": "# user ratings by item\n#from the site, in May\n" + BODY,
    "comment below": HEADER + "1,10,3.5\n# a, b, c\n2,11,4\n#odd\n3,10,0.5\n",
    "commented header": "# item user rating\n10 1 3.5\n11 2 4\n10 3 0.5\n",
    "tight commented header": "#item,user,rating\n10,1,3.5\n11,2,4\n10,3,0.5\n",
    "blank lines": "\n\n" + HEADER + "\n1,10,3.5\n\n2,11,4\n,,\n3,10,0.5\n\n",
    "title": "Ratings export, May\n\n" + CLEAN,
    "title from a spreadsheet": "My ratings,,\n,,\n" + CLEAN,
    "title, no header": "My ratings\n" + BODY,
    "title of known words": "Each user and item with rating\n" + CLEAN.replace(",", " "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header twice": HEADER + "1,10,3.5\n" + HEADER + "2,11,4\n3,10,0.5\n",
    "closing delimiter": CLEAN.replace("\n", ",\n"),
    "closing delimiter, no header": BODY.replace("\n", ",\n"),
    "reordered": "Rating,Movie ID,userID\n3.5,10,1\n4,11,2\n0.5,10,3\n",
    "index column": ",user,item,rating\n0,1,10,3.5\n1,2,11,4\n2,3,10,0.5\n",
    "extra column": 'user,note,item,rating\n1,"fine,\n# really ""so""",10,3.5\n2,,11,4\n3,a;b,10,0.5\n',
    "extra column left short": "user,item,rating,note\n1,10,3.5\n2,11,4,good\n3,10,0.5\n",
    "unknown names": "who,what,verdict\n" + BODY,
    "row names from R": '"user" "item" "rating"\n"1" 1 10 3.5\n"5" 2 11 4\n"6" 3 10 0.5\n',
    "row names from R, unknown names": '"V1" "V2" "V3"\n"1" 1 10 3.5\n"2" 2 11 4\n"3" 3 10 0.5\n',
    "labels and index from pandas": ",0,1,2\n0,1,10,3.5\n1,2,11,4\n2,3,10,0.5\n",
    "psql": " user | item | rating\n------+------+-------\n" + BODY.replace(",", " | ") + "(3 rows)\n",
    "sqlcmd": HEADER + "----,----,------\n" + BODY + "\n(3 rows affected)\n",
    "sqlite columns": "user  item  rating\n----  ----  ------\n" + BODY.replace(",", "    "),
    "Book-Crossing names": '"User-ID";"ISBN";"Book-Rating"\n' + BODY.replace(",", ";"),
    "float ids": HEADER + "1.0,10.0,3.5\n2.0,11.0,4\n3.0,10.0,0.5\n",
    "MATLAB": "  1.0000000e+000  1.0000000e+001  3.5000000e+000\r\n  2.0000000e+000  1.1000000e+001  "
    "4.0000000e+000\r\n  3.0000000e+000  1.0000000e+001  5.0000000e-001\r\n",
}


def read_rating_rows(path):
    return read_network(ratings=path).ratings[["user", "item", "rating"]].to_numpy().tolist()


@pytest.mark.parametrize("name", SAME)
def test_dialect_variants_give_same_ratings(write_file, name):
    assert read_rating_rows(write_file(SAME[name])) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,10,3.5\n\n2,11\n", "line 4: expected 3 columns, and found 2"),
        (HEADER + "1,10,3,5\n2,11,4\n", "line 2: expected 3 columns, and found 4"),
        ("# c\n" + HEADER + "\n1,10,3\n\n2,11,good\n", "line 6: 'good' in column 'rating' is not a number"),
        (HEADER + "1,10,3\n2,,4\n", "line 3: the value in column 'item' is missing"),
        (HEADER + "1,10,\n2,11,4\n,12,4\n", "line 4: the value in column 'user' is missing"),
        ('user,item\n1,2\n3,"4\n5,6\n', "line 3: a quote is not closed"),
        ('user,item,note\n1,2,"Great\n3,4,ok\n5,6,7 inch"\n8,9,ok\n', "line 2: a quote is not closed"),
        ("user item rating\n1 1 10 3\n2 2 11 4\n", "line 2: expected 3 columns, and found 4"),
        (BODY + HEADER, "line 4: there is a header below data"),
        (HEADER + "1,10,3\n#2,11,4\n", "line 3: '#2' in column 'user' may be an id or a comment"),
        (HEADER + '1,10,"1,234"\n2,11,4\n', "line 2: '1,234' .* decimal comma or a thousands separator"),
        ("1;10;951\n2;11;13.883\n", "line 2: '13.883' .* decimal point or a thousands separator"),
        (HEADER + '1,10,3\n2,"1,200",4\n', "line 3: '1,200' .* thousands separator"),
        (HEADER + "1,10,3\n1.23457E+11,11,4\n", "line 3: .* has lost digits"),
        (LONG + "1,2\n", "line 302: expected 3 columns"),
        (LONG + "\n1,2,inf\n", "line 303: 'inf' .* not a finite rating"),
        ("", "is empty"),
        (HEADER, "is empty below its header"),
        ("1\n2\n", "fewer than 2 columns"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (LONG.encode() * 5 + "Zoë,1,2\n".encode("latin-1"), "not UTF-8"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "bytes",
)
def test_error_names_file_line_and_cause(write_file, content, message):
    with pytest.raises(UserError, match=rf"table\.csv.*{message}"):
        read_network(ratings=write_file(content))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234.5", "2"], [1234.5, 2]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1\N{NO-BREAK SPACE}234,5", "2"], [1234.5, 2]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["\N{MINUS SIGN}1", "+2"], [-1, 2]),
        (["3.125", "5"], [3.125, 5]),
    ],
)
def test_number_notation_is_inferred_per_column(write_file, values, expected):
    content = "user;item;rating\n" + "".join(f"{row};1;{value}\n" for row, value in enumerate(values))
    assert read_network(ratings=write_file(content)).ratings["rating"].tolist() == expected


@pytest.mark.parametrize("tail", ["# the end\n", "\n\n", "  \n", HEADER])
def test_irregular_lines_past_sample_are_detected(write_file, tail):
    assert read_rating_rows(write_file(LONG + tail)) == read_rating_rows(write_file(LONG, "clean.csv"))


def test_quoted_and_non_ascii_ids(write_file):
    content = 'source,target\n"Lee, Ann","say ""hi"""\nZoë,李雷\n#python," padded "\nO\'Neil,\'tis\n'
    assert read_network(write_file(content)).links[["source", "target"]].to_numpy().tolist() == [
        ["Lee, Ann", 'say "hi"'],
        ["Zoë", "李雷"],
        ["#python", " padded "],
        ["O'Neil", "'tis"],
    ]


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_completely_or_rejected(write_file, suffix, pack):
    assert read_rating_rows(write_file(pack(CLEAN.encode()), f"table.csv.{suffix}")) == ROWS
    noise = pd.DataFrame(np.random.default_rng(0).integers(1, 99, (20_000, 3))).to_csv(
        index=False, header=False
    )
    packed = pack(noise.encode())
    with pytest.raises(UserError, match="cannot be read"):
        read_rating_rows(write_file(packed[:-100], f"cut.csv.{suffix}"))


def test_zip_archive_contains_one_file(tmp_path):
    path = tmp_path / "table.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert read_rating_rows(path) == ROWS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(UserError, match="contains 2 files"):
        read_rating_rows(path)


def test_unusual_paths(write_file, tmp_path, monkeypatch):
    write_file(CLEAN, "données [1] (copy).csv")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_rating_rows("~/données [1] (copy).csv") == ROWS
    with pytest.raises(UserError, match="There is no file"):
        read_rating_rows("~/other.csv")
    with pytest.raises(UserError, match="is not a file"):
        read_rating_rows(tmp_path)


@pytest.mark.parametrize("before", [HEADER, LONG])
def test_limit_on_line_length(write_file, before):
    line = before.count("\n") + 1
    with pytest.raises(UserError, match=f"line {line}: the line is longer than the limit"):
        read_rating_rows(write_file(before + "x" * (streams.MAX_LINE_BYTES + 1) + ",1,2\n"))


def test_limit_on_columns(write_file):
    with pytest.raises(UserError, match="1,001 columns, and the limit is 1,000"):
        read_rating_rows(write_file(",".join(["1"] * 1001)))


def test_limits_on_decompressed_size(write_file, monkeypatch):
    path = write_file(gzip.compress(b"1,2,3\n" * 200_000), "table.csv.gz")
    monkeypatch.setattr(streams, "MIN_CHECKED_BYTES", 100_000)
    with pytest.raises(UserError, match="over 200 times its size"):
        read_rating_rows(path)
    monkeypatch.setattr(streams, "MAX_DECOMPRESSED_BYTES", 100_000)
    with pytest.raises(UserError, match="exceeds the decompressed size limit"):
        read_rating_rows(path)
