"""Real `agent-reach` processes, on a store of their own."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psycopg

from tests.support.client import Client
from tests.support.waiting import eventually, free_port

COMMAND = [sys.executable, "-m", "reach_platform"]
POSTGRES_URL = os.environ.get("REACH_TEST_DATABASE_URL", "")
REDIS_URL = os.environ.get("REACH_TEST_REDIS_URL", "")


class Install:
    """A home folder and a store. It is on PostgreSQL and Redis when the test run is."""

    def __init__(self, folder, **environment):
        self.folder, self._processes, self._database = folder, [], None
        folder.mkdir(exist_ok=True)
        self.environment = {
            **{name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"},
            "REACH_HOME": str(folder / "home"),
            "REACH_MODEL": "",
            **environment,
        }
        if POSTGRES_URL and "REACH_DATABASE_URL" not in environment:
            self._database = f"test_reach_{uuid.uuid4().hex}"
            self._administer(f"CREATE DATABASE {self._database}")
            self.environment["REACH_DATABASE_URL"] = urlsplit(POSTGRES_URL)._replace(path=f"/{self._database}").geturl()
            self.run("migrate")

    @classmethod
    def on_sqlite(cls, folder):
        return cls(folder, REACH_DATABASE_URL="", REACH_REDIS_URL="")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def can_share(self):
        return bool(self.environment["REACH_DATABASE_URL"] and self.environment["REACH_REDIS_URL"])

    def _administer(self, statement):
        with psycopg.connect(POSTGRES_URL, autocommit=True) as connection:
            connection.execute(statement)

    def attempt(self, *arguments, **environment):
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, env=self.environment | environment, capture_output=True, text=True, timeout=240)

    def run(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def run_together(self, *commands):
        """In one process, since starting one takes longer than most commands."""
        lists = [list(map(str, command)) for command in commands]
        script = f"from django.core.management import call_command\nfor each in {lists}: call_command(*each)"
        return self.run("shell", "--no-imports", "--command", script)

    def apply(self, *then, **manifest):
        """`then` are commands that print a line each, such as `key create`. Returns those lines."""
        path = self.folder / "manifest.json"
        path.write_text(json.dumps(manifest))
        lines = self.run_together(["apply", path], *map(str.split, then)).splitlines()
        return lines[len(lines) - len(then) :]

    def ledger(self):
        return [json.loads(line) for line in self.run("audit", "export").split("\n")]

    def start(self, *arguments):
        self._processes.append(Process(self, arguments))
        return self._processes[-1]

    def serve(self, *arguments, command="serve", port=None):
        """Returns once it is ready."""
        port = port or free_port()
        process = self.start(command, "--port", port, *arguments)
        process.port, process.url = port, f"http://127.0.0.1:{port}"
        eventually(process.readiness, 120, every=0.1)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
        if self._database:
            self._administer(f"DROP DATABASE {self._database} WITH (FORCE)")


class Process:
    def __init__(self, install, arguments):
        self._is_killed = False
        self._log = install.folder / f"{arguments[0]}-{uuid.uuid4().hex[:6]}.log"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                env=install.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def readiness(self):
        assert self.popen.poll() is None, self.output
        with suppress(httpx.TransportError):
            response = httpx.get(f"{self.url}/readyz", trust_env=False, verify=False, timeout=20)
            return response.json() if response.status_code == 200 else None

    def client(self, key):
        return Client(self.url, key)

    def children(self):
        """Command lines by process id."""
        listing = subprocess.run(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
        rows = (line.split(None, 2) for line in listing.splitlines())
        return {int(pid): command for pid, parent, command in rows if int(parent) == self.popen.pid}

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(90)

    def kill(self):
        """kill -9 of it and of all that it started."""
        if self._is_killed:  # By now its id may be another process's.
            return
        self._is_killed = True
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
