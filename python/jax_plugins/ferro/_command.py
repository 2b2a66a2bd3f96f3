"""Starts the ``ferro`` command, which is in this package so that it finds the GPU plugin in its own directory."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("ferro"), ["ferro", *sys.argv[1:]])
