"""The `agent-reach` command: Django's management commands under another name."""

import io
import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import DatabaseError

from apps.core.processes import tune_interpreter


def main() -> None:
    tune_interpreter()
    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_platform.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # An export is the same file under every locale.
    try:
        # Django's own loading would report a bad setting as an unknown command.
        import reach_platform.settings  # noqa: F401

        execute_from_command_line(["agent-reach", *sys.argv[1:]])
    except BrokenPipeError:
        os._exit(1)  # The reader went away, as `| head` does; flushing again would only complain.
    except (ImproperlyConfigured, OSError) as error:
        sys.exit(f"agent-reach: {error}")
    except DatabaseError as error:
        sys.exit(f"agent-reach: the store failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
