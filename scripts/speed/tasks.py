"""Every task with its defaults, small and large: through the command line, from Python, and by a peer."""

import sys
import tempfile
from collections.abc import Iterator

from scripts.speed.timing import Cost, run_command_line, run_python

PEERS_PYTHON = ".venv-peers/bin/python"
PEERS = {"signs": "SDGNN", "ratings": "cornac MF", "ranking": "implicit ALS"}
INPUTS = {
    "signs": ("bitcoin-otc", "epinions-signed"),
    "ratings": ("filmtrust", "epinions-large"),
    "ranking": ("ciao-small", "lastfm"),
    "growth": ("bitcoin-otc", "epinions-large"),
    "compare": ("synthetic", "epinions-growth"),
    "forecast": ("bitcoin-otc", "epinions-growth"),
}
# SDGNN takes minutes here, and the part `signs` times it.
WITHOUT_PEER = ("epinions-signed",)


def run_benchmarks() -> Iterator[dict[str, str]]:
    for task, names in INPUTS.items():
        for name in names:
            with tempfile.TemporaryDirectory() as run:
                command_cost = run_command_line(f"task={task}", f"data={name}", output_directory=run)
                has_peer = task in PEERS and name not in WITHOUT_PEER
                peer = f"{PEERS[task]}, {_time_job(task, name, 'peer')}" if has_peer else ""
                yield _format_row(task, name, command_cost, _time_job(task, name), peer)
                if task == "signs":
                    command_cost = run_command_line(
                        "task=predict", f"checkpoint={run}/model.pt", f"pairs={run}/signs.csv"
                    )
                    yield _format_row(
                        "predict", f"all links of {name}", command_cost, _time_job("predict", run)
                    )
    for actions in (10_000, 1_000_000):
        command_cost = run_command_line("task=generate", "checkpoint=epinions-growth", f"actions={actions}")
        yield _format_row("generate", f"{actions:,} actions", command_cost, _time_job("generate", actions))


def _time_job(*arguments: object) -> Cost:
    interpreter = PEERS_PYTHON if "peer" in arguments else sys.executable
    cost = run_python("-m", "scripts.speed.jobs", *arguments, interpreter=interpreter)
    return cost._replace(seconds=float(cost.output_lines[-1]))


def _format_row(
    task: str, subject: str, command_cost: Cost, from_python: Cost, peer: str = ""
) -> dict[str, str]:
    return {
        "Task": task,
        "Input": subject,
        "Command line": str(command_cost),
        "Python": str(from_python),
        "Peer": peer,
    }
