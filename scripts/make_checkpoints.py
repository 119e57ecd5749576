"""Write the current format's fixtures to tests/checkpoints/: a checkpoint of each kind and its query result.

    python -m scripts.make_checkpoints

Run it once for the release that introduces a format. Existing fixtures are never overwritten.
"""

import srn_torch as srn
from srn_torch.checkpoint.migrations.table import FORMAT_VERSION
from tests.checkpoints.cases import CASES, FIXTURE_DIRECTORY


def write_fixtures() -> None:
    for name, (query, fit) in CASES.items():
        path = FIXTURE_DIRECTORY / f"format{FORMAT_VERSION}_{name}.pt"
        if fit is not None and not path.exists():
            fit().save(path)
            query(srn.load(path)).to_csv(path.with_suffix(".csv"), index=False)
            print(path)


if __name__ == "__main__":
    write_fixtures()
