"""The `srn-torch` command: a Hydra application that prints a usage error as one message."""

# Lazy, so that --help and a mistyped key do not import torch.
__lazy_modules__ = ["srn_torch.cli.distributed", "srn_torch.cli.run"]

import os
import sys
import uuid
from datetime import datetime
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from srn_torch._utils.files import expand_path
from srn_torch.cli.arguments import prepare_arguments
from srn_torch.cli.distributed import agree_on_name
from srn_torch.cli.messages import describe_config_error
from srn_torch.cli.run import run_job
from srn_torch.cli.schemas import build_job
from srn_torch.errors import UserError, use_command_line_keys

_INTERRUPT_STATUS = 130


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors where it would print them and exit.
    # PyTorch's switch for huge pages. Without it, half of a large training step goes to page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if data_directory := os.environ.get("SRN_DATA_DIR"):
        os.environ["SRN_DATA_DIR"] = str(expand_path(data_directory).absolute())  # For hydra.job.chdir=true.
    try:
        sys.argv[1:] = prepare_arguments(sys.argv[1:])
        name = _create_run_name()
        OmegaConf.register_new_resolver("run_name", lambda: name, replace=True)
        # Not as a decorator: a launcher must pickle the function by name, as lazy imports cannot be pickled.
        hydra.main("pkg://srn_torch.conf", "config", version_base="1.3")(_run_application)()
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        _exit_with_error(describe_config_error(error))
    except (UserError, OSError) as error:
        _exit_with_error(str(error))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPT_STATUS)


@use_command_line_keys()
def _run_application(config: DictConfig) -> float | None:
    hydra_config = HydraConfig.get()
    try:
        choices = hydra_config.runtime.choices
        job = build_job(config, choices.get("experiment"), choices.get("task"))
        return run_job(job, hydra_config)
    except (UserError, OSError) as error:
        if hydra_config.mode is RunMode.MULTIRUN:
            raise  # The other jobs continue, and Hydra names the one that failed.
        _exit_with_error(str(error))


def _create_run_name() -> str:
    name = f"{datetime.now():%Y-%m-%d/%H-%M-%S}-{uuid.uuid4().hex[:6]}"
    return agree_on_name(name) if "TORCHELASTIC_RUN_ID" in os.environ else name


def _exit_with_error(message: str) -> NoReturn:
    sys.exit(f"error: {message}")
