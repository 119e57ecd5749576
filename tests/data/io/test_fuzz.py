"""Corrupt text gives a network or a `UserError`. SRN_FUZZ_ROUNDS sets the number of cases."""

import os
import random
from pathlib import Path

from srn_torch import UserError, read_network
from srn_torch.data import settle
from srn_torch.data.queries import read_pairs

SAMPLES = [path.read_bytes()[:400] for path in sorted((Path(__file__).parents[1] / "cases").iterdir())]
SAMPLES += [
    b"from;to;sign;date\n1;2;-1,5;31.01.2020\n2;3;NA;01.02.2020\n",
    b'"user" "item" "rating"\n"1" 1 10 3.5\n"2" 2 10 4\n',
]
FRAGMENTS = [
    *b", ; \" ' # % - . 0 1 9 :: * { } NA inf 1e999 true 2020-01-31 12:00 source item time type".split(),
    b"\n",
    b"\r",
    b"\t",
    b" ",
    b"\0",
    b"\xff",
    "٣²é\u2028".encode(),
    b"9" * 25,
]
SETTINGS = {
    "links": [
        {},
        {},
        {},
        {"link_layout": "matrix"},
        {"link_layout": "lists"},
        {"no_link": 0},
        {"undirected": True},
        {"link_columns": ["source", "target", "sign"]},
        {"sign_values": {0: -1, 1: 1}},
    ],
    "ratings": [
        {},
        {},
        {"rating_layout": "matrix"},
        {"rating_layout": "lists"},
        {"rating_scale": [1, 5]},
        {"encoding": "cp1252"},
    ],
    "signs": [{}],
}


def corrupt_sample(rng):
    content = rng.choice(SAMPLES)
    for _ in range(rng.randint(0, 3)):
        start = rng.randint(0, len(content))
        end = start + rng.choice([0, 0, 1, 1, 5, 400])
        content = content[:start] + rng.choice([b"", *FRAGMENTS]) + content[end:]
    return content


def test_corrupt_text_never_crashes(write_file):
    rounds, read, links = (
        int(os.environ.get("SRN_FUZZ_ROUNDS", 400)),
        0,
        write_file("from,to\npia,1\n0,11\n", "links.csv"),
    )
    for seed in range(rounds):
        rng = random.Random(seed)
        path, table = (
            write_file(content := corrupt_sample(rng)),
            rng.choice([*SETTINGS, *SETTINGS, "attributes", "pairs"]),
        )
        try:
            if table == "pairs":
                read_pairs(path, rng.choice([None, "users"]))
            elif table == "attributes":
                read_network(links, user_attributes=path)
            else:
                settle(read_network(**{table: path}, **rng.choice(SETTINGS[table])))
            read += 1
        except UserError:
            pass
        except Exception as error:
            raise AssertionError(f"seed {seed}, as {table}: {content!r}") from error
    assert 0.1 * rounds < read < 0.9 * rounds
