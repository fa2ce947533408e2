"""A team whose machines share a bucket and a checkout. Each command gets a home that no other has used."""

import os
import tempfile
from pathlib import Path

from support.bench import cli
from support.provider import until


class Team:
    def __init__(self, bench, server):
        self.bench = bench
        self.server = server
        self.url = server.new_output()

    def new_home(self):
        return Path(tempfile.mkdtemp(prefix="home-", dir=self.bench.folder))

    def cli(self, *args, env=None, **options):
        return cli(*args, env={"BENCHGATE_HOME": str(self.new_home())} | (env or {}), **options)

    def start(self, *args, env=None):
        home = self.new_home()
        return self.bench.start(*args, env=os.environ | {"BENCHGATE_HOME": str(home)} | (env or {}))

    def digest(self):
        return self.cli("plan", self.bench.path, "--json").json["digest"]

    def runs(self):
        keys = [key for key in self.server.keys(self.url) if key.endswith("/state.json")]
        return sorted(f"{self.url}/{key.removesuffix('/state.json')}" for key in keys if key.count("/") == 1)

    def last_run(self):
        return until(self.runs, pause=0.5)[-1]

    def stored_trials(self):
        """The result of each trial in the bucket that was not cancelled, by its key."""
        keys = [key for key in self.server.keys(self.url) if key.endswith("/result.json")]
        trials = [key for key in keys if key.split("/")[1] == "jobs" and key.count("/") == 4]
        results = {key: self.server.read(f"{self.url}/{key}") for key in trials}
        return {
            key: text
            for key, text in results.items()
            if text.endswith(b"}") and b"CancelledError" not in text
        }

    def wait_for_the_lease(self):
        run = self.last_run()
        until(lambda: self.cli("status", run, "--json").json["state"] != "running", pause=1)
        return run

    def resume(self):
        run = self.wait_for_the_lease()
        offer = self.cli("resume", run, "--json")
        return self.cli("resume", run, "--json", "--approve", offer.json["digest"])
