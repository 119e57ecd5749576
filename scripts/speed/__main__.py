"""The tables of docs/benchmarks/speed.md, which says what each part needs. Run it on a quiet machine.

python -m scripts.speed                  # everything
python -m scripts.speed growth sizes     # some parts
"""

import argparse
import logging
import os
import platform
from collections.abc import Iterable
from pkgutil import resolve_name

import torch

from scripts.speed.timing import Row

# By name, so that a part imports only the peers that it needs.
PARTS = {
    "factors": "factors:run_benchmarks",
    "rating-fits": "fits:time_rating_fits",
    "ranking-fits": "fits:time_ranking_fits",
    "rankings": "rankings:run_benchmarks",
    "signs": "signs:run_benchmarks",
    "sign-columns": "signs:time_columns",
    "signs-in-time": "signs_in_time:run_benchmarks",
    "signs-10m": "signs_in_time:time_large_log",
    "service": "service:run_benchmarks",
    "predict": "service:time_predict",
    "service-1m": "service:time_million_links",
    "growth": "growth:run_benchmarks",
    "growth-latent": "growth:time_latent",
    "growth-hubs": "growth:time_hub_replays",
    "calls": "calls:time_calls",
    "loading": "startup:time_loading",
    "reading": "sizes:time_reading",
    "tasks": "tasks:run_benchmarks",
    "first-use": "startup:time_first_use",
    "scaling": "sizes:time_scaling",
    "service-scaling": "features:time_service",
    "attribute-scaling": "features:time_attributes",
    "growth-scaling": "features:time_growth",
    "hubs": "sizes:time_hubs",
    "sizes": "sizes:time_paper_sizes",
    "growth-memory": "growth_memory:run_benchmarks",
    "growth-10m": "growth_memory:time_ten_million",
    "devices": "devices:run_benchmarks",
}


def print_table(rows: Iterable[Row | dict[str, str]]) -> None:
    """In Markdown, each row as soon as it is measured."""
    columns = None
    for row in rows:
        cells = row.to_cells() if isinstance(row, Row) else row
        if list(cells) != columns:
            columns = list(cells)
            print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    logging.disable(logging.WARNING)
    threads = torch.get_num_threads()
    print(f"{platform.platform()}, {os.cpu_count()} cores, {threads} threads, torch {torch.__version__}")
    for part in parts:
        print(f"\n## {part}")
        print_table(resolve_name(f"scripts.speed.{PARTS[part]}")())


if __name__ == "__main__":
    main()
