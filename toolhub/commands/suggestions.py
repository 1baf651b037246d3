from argparse import Namespace

from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.simulation.least_privilege import parse_days, suggest_role


def print_role_suggestion(arguments: Namespace) -> None:
    print(suggest_role(arguments.agent, parse_days(arguments.days), ALL_PERMISSIONS).yaml, end="")
