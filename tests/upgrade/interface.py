"""Lists the commands, flags, config keys and keywords of whichever ndforge Python finds."""

import contextlib
import inspect
import io
import json
import re
import sys
from unittest import mock

from ndforge import cli, plan, spec
from ndforge.aks import workloads
from ndforge.spec.aks import AksSpec
from ndforge_node import cli as node_cli
from ndforge_node.kubernetes import cli as kubernetes_cli

SPECS = ("ClusterSpec", "PoolSpec", "HeadSpec", "NetworkSpec", "StorageSpec", "BaseSpec")
PLANNERS = ("serve", "train", "checkpoint", "nic", "fabric", "mig", "cost", "load_model")
WORKLOAD_FUNCTIONS = ("parse", "read", "plan", "judge")
PROGRAMS = {"ndforge": cli.main, "ndforge-node": node_cli.main, "agent.zip": kubernetes_cli.main}


def help_of(command):
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", [*command, "--help"]),
        contextlib.redirect_stdout(output),
        contextlib.suppress(SystemExit),
    ):
        PROGRAMS[command[0]]()
    return output.getvalue()


def subcommands_in(text):
    """argparse lists them in braces or under `commands:`, and typer under any other heading."""
    if choices := re.search(r"(?m)^  \{([a-z,-]+)\}", text):
        return choices[1].split(",")
    heading = r"commands|(?!Options|Arguments)[A-Z][\w ]+"
    listings = re.findall(rf"(?ms)^(?:{heading}):\n(.*?)(?:\n\n|\Z)", text)
    return re.findall(r"(?m)^ {2,4}([a-z][\w-]*)", "\n".join(listings))


def commands_under(command, parents_help=""):
    text = help_of(command)
    name = " ".join(command)
    yield name
    for column in re.findall(r"(?m)^  (-\S+(?: \S+)*)", text):
        for flag in re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", column):
            if flag != "-h":
                yield f"{name} {flag}"
    for variable in re.findall(r"\[env\s+var:\s+(\w+)", text):
        yield f"{name} ${variable}"
    # An action that is a plain argument, such as `slurm admit`, shows its parent's help again.
    if text != parents_help:
        for subcommand in subcommands_in(text):
            yield from commands_under([*command, subcommand], text)


def config_keys():
    for model in (*(getattr(spec, name) for name in SPECS), AksSpec):
        yield from (f"{model.__name__}.{field}" for field in model.model_fields)


def keywords():
    for module, names in ((plan, PLANNERS), (workloads, WORKLOAD_FUNCTIONS)):
        for name in names:
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            for position, parameter in enumerate(parameters):
                call = f"{module.__name__}.{name}"
                yield f"{call} takes {parameter.name}"
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{call} takes {parameter.name} as argument {position}"
                if parameter.default is not parameter.empty:
                    yield f"{call} does not need {parameter.name}"


def describe():
    return {
        "commands": [line for program in PROGRAMS for line in commands_under([program])],
        "config keys": list(config_keys()),
        "keywords": list(keywords()),
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
