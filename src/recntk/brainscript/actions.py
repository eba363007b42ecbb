"""The top level of a configuration, and the action of each of its commands in turn."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import socket
import sys
from collections.abc import Sequence

from cntk._base.atomic import atomic_write
from cntk._base.host import set_thread_count
from cntk._base.launch import read_launch
from cntk._values.devices import CPU, all_devices, try_set_default_device
from cntk._workers.group import Group, whole_job
from recntk import __version__
from recntk.brainscript import networks
from recntk.brainscript.config import Config
from recntk.brainscript.log import is_stamped, log, logging_as, now, warn, warn_of_lacking, warn_of_unread
from recntk.brainscript.source import suggestion

_ON_ALL_WORKERS = {
    "train": "training.epochs:train",
    "trainRNN": "training.epochs:train",
    "test": "evaluation:test",
    "eval": "evaluation:test",
    "cv": "evaluation:cross_validate",
}
_ON_FIRST_WORKER = {
    "write": "output:write",
    "edit": "networks:edit",
    "dumpNode": "networks:dump_nodes",
    "dumpNodes": "networks:dump_nodes",
    "plot": "networks:plot",
    "createLabelMap": "readers.uci:create_label_map",
}
"""The actions, by name, so that only those in use are imported."""
_FAILURES = (ValueError, RuntimeError, OSError, ImportError, MemoryError)


def _actions_of(block: Config) -> list[str]:
    known = {name.lower(): name for name in _ON_ALL_WORKERS | _ON_FIRST_WORKER}
    actions = block.array("action", str, ["train"])
    for action in actions:
        if action.lower() not in known:
            raise block.error("action", f"The action {action} is not supported. There are {', '.join(known.values())}.")
    return [known[action.lower()] for action in actions]


def _choose_device(block: Config) -> None:
    if (name := block.string("deviceId", "auto").lower()) == "auto":
        return
    number = -1 if name == "cpu" else block.integer("deviceId", least=-1)
    gpus = all_devices()[:-1] if number >= 0 else ()
    if number >= len(gpus) > 0:
        raise block.error("deviceId", f"There is no GPU {number}; this machine has {len(gpus)}.")
    if number >= 0 and not gpus:
        warn(f"deviceId is {number}, but there is no GPU. The CPU is used.")
    try_set_default_device(gpus[number] if gpus else CPU)


def _choose_threads(config: Config) -> None:
    """A negative number leaves so many cores free."""
    cores = os.cpu_count() or 1
    if wanted := config.integer("numCPUThreads", 0, least=-sys.maxsize):
        set_thread_count(count := min(wanted, cores) if wanted > 0 else max(cores + wanted, 1))
        log(f"Using {count} CPU threads.")


def _run(config: Config, commands: list[str], group: Group) -> None:
    for name in commands:
        if name not in config:
            raise config.error("command", f"No block is called {name}.{suggestion(name, config.names())}")
    steps = [(name, action) for name in commands for action in _actions_of(config.block(name))]
    _choose_threads(config)
    warn_of_lacking(config, "progressTracing", "profilerEnabled")
    networks.reset_seeds()
    for name, action in steps:
        block = config.block(name)
        title = f"{name} command ({action} action)"
        log("\n".join(["", "#" * 78, f"#{'':76}#", f"# {title:74} #", f"#{'':76}#", "#" * 78, ""]))
        _choose_device(block)
        block.accept("precision", "modelPath")
        warn_of_lacking(block, "traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse")
        is_traced = block.integer("traceLevel", 0) > 0
        if action in _ON_ALL_WORKERS:
            pkgutil.resolve_name(f"{__package__}.{_ON_ALL_WORKERS[action]}")(block, group)
        elif not group.rank:
            pkgutil.resolve_name(f"{__package__}.{_ON_FIRST_WORKER[action]}")(block)
            warn_of_unread(block)
        if is_traced:
            log(f'\nAction "{action}" complete.\n')
        group.barrier()
    if (path := config.path("doneFile", "")) and not group.rank:
        with atomic_write(path) as file:
            file.write(f"Successfully finished at {now()} on {socket.gethostname()}\n".encode())
    for message in config.unread(deep=False):
        warn(message)
    group.leave()
    log("__COMPLETED__" if is_stamped.get() else "COMPLETED.")


def run(words: Sequence[str]) -> int:
    """Does what a command line says, logs any failure, and gives the exit status."""
    terminal = sys.stderr
    with contextlib.ExitStack() as stack:
        try:
            config = Config.from_arguments(words)
            commands = config.array("command", str, ["train"])
            is_parallel = config.flag("parallelTrain", read_launch().count > 1)
            group = whole_job() if is_parallel else Group()
            stack.enter_context(logging_as(config, commands, group.rank if is_parallel else None))
            log(f"ReCNTK {__version__} at {now()}\n\n{'  '.join(['cntk', *words])}", stamp=False)
            _run(config, commands, group)
        except _FAILURES as error:
            message = "\n".join(
                ["\nEXCEPTION occurred: " + (str(error) or repr(error)), *getattr(error, "__notes__", ())]
            )
            log(message, stamp=False)
            if sys.stderr not in (terminal, sys.stdout):
                print(message, file=terminal)
            return 1
        except KeyboardInterrupt:
            log("\nInterrupted. With makeMode, training goes on from the last finished epoch.")
            return 130
    return 0
