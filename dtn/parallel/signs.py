"""What the environment says about the processes that were launched.

Launchers leave variables, and `sbatch` and shells pass them on to programs that they are not about.
Those are told apart here, so that neither dtn nor the MPI library acts on them.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Variables = Mapping[str, str]

# The prefixes of the variables that each kind of launcher sets together.
_FAMILIES = (
    ("PMI_", "MPI_LOCAL"),
    ("OMPI_COMM_WORLD_",),
    ("MV2_COMM_WORLD_",),
    ("PMIX_",),
    ("PALS_",),
    ("SLURM_STEP", "SLURM_PROCID"),
)
_SIZES = (
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MPI_LOCALNRANKS",
)
# In order of trust: mpiexec inside a SLURM job also sets the last, to the number of the node.
_NUMBERS = ("PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_PMI_CONNECTION = {"PMI_FD", "PMI_SIZE", "PMI_RANK", "PMI_JOBID"}


class Signs(NamedTuple):
    launched: bool
    least: int  # the fewest processes that can have been launched
    number: int  # of this process
    needs_mpi: bool  # whether there are, or may be, other processes
    inherited: frozenset[str]  # the names of the variables that are about another launch


def _family(variables: Variables, prefixes: tuple[str, ...]) -> dict[str, str]:
    return {
        name: value for name, value in variables.items() if name.startswith(prefixes) and "_MCA_" not in name
    }


def _words(process: str, name: str) -> list[str]:
    return os.fsdecode(Path("/proc", process, name).read_bytes()).rstrip("\0").split("\0")


def _runs_once(task: str) -> bool:
    """Whether a SLURM task is a batch script or an interactive shell, whose commands no other task runs."""
    has_script = not all(word.startswith("-") for word in _words(task, "cmdline")[1:])
    if not has_script and os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/"):
        return True
    parent = Path("/proc", task, "status").read_text().split("PPid:")[1].split()[0]
    return _words(parent, "cmdline")[0].rstrip().endswith((".batch]", ".interactive]"))


def _from_script_or_shell(variables: Variables) -> set[str]:
    """The families that such a task had already, and that no launcher has set since."""
    with suppress(KeyError, OSError):
        if _runs_once(task := variables["SLURM_TASK_PID"]):
            before = dict(entry.partition("=")[::2] for entry in _words(task, "environ"))
            families = [(_family(variables, prefixes), _family(before, prefixes)) for prefixes in _FAMILIES]
            return {name for now, then in families if now == then for name in now}
    return set()


def _from_another_step(variables: Variables) -> set[str]:
    """SLURM's PMIx variables name their step. The parts of a heterogeneous job share one name."""
    named = variables.get("PMIX_NAMESPACE", "")
    this_step = f"slurm.pmix.{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
    if named.startswith("slurm.pmix.") and named != this_step and "SLURM_HET_SIZE" not in variables:
        return set(_family(variables, ("PMIX_",)))
    return set()


def _is_socket(descriptor: str) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    return False


def _from_another_connection(variables: Variables) -> set[str]:
    """PMI_FD is a socket to the launcher, so it says nothing once it is closed or a port has replaced it."""
    if "PMI_PORT" in variables:
        return _PMI_CONNECTION if "PMI_FD" in variables else set()
    if "PMI_FD" not in variables or _is_socket(variables["PMI_FD"]):
        return set()
    has_other_launcher = variables.keys() & {"SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMIX_RANK"}
    # With no other, a launched program closed the socket before it started this one. The size still holds.
    return _PMI_CONNECTION if has_other_launcher else {"PMI_FD"}


def _numbers(variables: Variables, names: tuple[str, ...]) -> list[int]:
    return [int(variables[name]) for name in names if variables.get(name, "").isdecimal()]


def read(environment: Variables) -> Signs:
    own = dict(environment)
    for inherited in (_from_script_or_shell, _from_another_step, _from_another_connection):
        for name in inherited(own):
            own.pop(name, None)
    if "SLURM_STEP_NUM_TASKS" not in own:  # a batch script has a task's number too
        own.pop("SLURM_PROCID", None)
    number = (_numbers(own, _NUMBERS) or [0])[0]
    least = max([number + 1, *_numbers(own, _SIZES)])
    pmix_has_size = "OMPI_COMM_WORLD_SIZE" in own or own.get("PMIX_NAMESPACE", "").startswith("slurm.")
    size_is_unknown = "PMI_PORT" in own or "PALS_RANKID" in own or ("PMIX_RANK" in own and not pmix_has_size)
    launched = bool(_numbers(own, _SIZES + _NUMBERS))
    return Signs(launched, least, number, least > 1 or size_is_unknown, frozenset(environment.keys() - own))


def is_one_command_of_a_task(environment: Variables) -> bool:
    """Whether srun started a shell or a script that started this process, and may have started no other."""
    has_mpiexec = environment.keys() & {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE"}
    in_step = "SLURM_STEP_NUM_TASKS" in environment
    return in_step and not has_mpiexec and environment.get("SLURM_TASK_PID") != str(os.getpid())


def launcher_variables(environment: Variables) -> list[str]:
    return [name for prefixes in _FAMILIES for name in _family(environment, prefixes)]
