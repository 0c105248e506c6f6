"""`owr demo`."""

import argparse

from owr_perception.ros.demo import run_demo


def run(arguments: argparse.Namespace) -> None:
    run_demo(arguments.output / "before-after.jpg")
