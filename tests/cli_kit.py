"""The command, for tests of its answers that need no process of their own."""

import contextlib
import subprocess
import sys
from unittest import mock

import pytest

from kerndyno.cli import main


def cli_here(capfd, *args, cwd):
    """As `kit.cli`, less the time that Python takes to start. An uncaught error fails the test."""
    argv = ["kerndyno", *map(str, args)]
    with contextlib.chdir(cwd), mock.patch.multiple(sys, argv=argv, path=sys.path[:]), pytest.raises(SystemExit) as end:
        main()
    return subprocess.CompletedProcess(argv, end.value.code, *capfd.readouterr())
