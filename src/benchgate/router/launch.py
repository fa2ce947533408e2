"""Launch a BitRouter on this machine, and check a router that has started against the plan."""

import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from secrets import token_hex

import yaml

from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.halt import Halt
from benchgate.router import binary, config, credentials, lenient, probe, providers, reach, records
from benchgate.router.references import SIMULATED_URL
from benchgate.router.terms import Route, Routers
from benchgate.router.upstream import Connection, Start
from benchgate.runs.folder import Run
from benchgate.simulator.server import Simulator
from benchgate.util import files, processes, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

START_SECONDS = 60
MIRROR = "remote.jsonl"
"""Our copy of the records of a router on another host."""


def decision_log(run: Run, routing: str) -> Path:
    return run.router / routing / "policy-decisions.log"


def deployment(source: config.Config, work: Path, listen: str, database: str) -> Json:
    """Return what we lay over the config of a router that we start in `work`."""
    patience = dig(source.main, "upstream", "timeouts", "read_secs") or providers.THINKING_SECONDS
    return {
        "upstream": {"timeouts": {"read_secs": patience}},
        "server": {"listen": listen, "skip_auth": False, "control_socket": str(work / "bitrouter.sock")},
        "database": {"url": database},
        "registry": {"auto_refresh": False},
        "policy": {"mode": "frozen"},
        "plugins": {"bitrouter-policy": {"policy_dir": str(work / "keys")}},
        "control": {"enabled": False},
        "agent_api": {"enabled": False},
    }


def policy_id(number: int) -> str:
    return f"route-{number}"


def key_policies(routes: list[Route]) -> dict[str, str]:
    """Return the files that hold each route's key to its entry model."""
    policies = [{"id": policy_id(n), "allowed_models": [route.entry]} for n, route in enumerate(routes)]
    return {f"keys/{policy['id']}.yaml": yaml.safe_dump(policy) for policy in policies}


def launch(stack: ExitStack, start: Start, terms: Routers, key: str) -> dict[str, Connection]:
    """Launch the router of the routing config `key`. The stack stops it."""
    run = start.approval.run
    host = start.listen
    routing = terms.routings[key]
    routes = terms.routes_of(key)
    program = terms.binary or binary.find(release=terms.version)
    assert routing.config and program
    # The router's sockets go beside its config, and a socket's path must be short.
    work = Path(tempfile.mkdtemp(prefix="bg-", dir="/tmp"))
    stack.callback(shutil.rmtree, work, ignore_errors=True)
    (work / "data").symlink_to(run.router / key)
    records.forget_continuations(work / "data" / "bitrouter.db")
    port, database = processes.free_port(host), f"sqlite://{work}/data/bitrouter.db"
    path = routing.config.write(work, deployment(routing.config, work, f"{host}:{port}", database))
    for name, text in key_policies(routes).items():
        files.write_text(work / name, text)

    if terms.is_lenient:
        lenient.freeze_catalog(work)
    env = credentials.for_launch(routing)
    env |= {"BITROUTER_POLICY_DECISION_JSONL": str(decision_log(run, key)), "NO_COLOR": "1"}
    env |= {"HOME": str(work)} | ({"XDG_DATA_HOME": str(files.data_home())} if routing.logins else {})
    if SIMULATED_URL in env:
        env[SIMULATED_URL] = stack.enter_context(Simulator("127.0.0.1", script=start.script)).url

    def sign(number: int, user: str, timeout: float = 60) -> str:
        asked = ["key", "sign", f"--user={user}", "--db", database, "--policy", policy_id(number)]
        return str(program.ask(*asked, env=env, timeout=timeout)["secret"])

    def sign_for_new_user(number: int) -> str:
        return sign(number, f"{routes[number].name}.{token_hex(8)}", timeout=15)  # a trial's clock is running

    keys = [secrets.remember(sign(number, route.name)) for number, route in enumerate(routes)]

    def serve() -> processes.Child:
        command, log = [*program.command, "serve", "-c", str(path)], run.log(key)
        child = processes.Child(command, env=env, log=log, grace=5, hold=start.hold)
        stack.callback(child.stop)
        return child

    child = serve()
    url = f"http://{host}:{port}"
    if not child.wait_until(lambda: probe.is_up(url) and (work / "bitrouter.sock").exists(), START_SECONDS):
        raise BenchgateError(f"BitRouter did not start: {child.output_tail()} (see {child.log})")

    check_reach(terms, key, probe.asker(program, path, env))
    connections = {}
    for number, route in enumerate(routes):
        signer = partial(sign_for_new_user, number) if routing.follows_sessions else None
        connections[route.name] = Connection(url, keys[number], child, restart=serve, sign=signer)
    return connections


def check_reach(terms: Routers, key: str, ask: probe.Asker) -> None:
    """Stop if the router that runs this routing can reach a model that the plan did not show."""
    routing, wider = terms.routings[key], []
    assert routing.config
    for route in terms.routes_of(key):
        if reach.is_fusion_alias(routing.config, route.entry):
            continue
        try:
            live = probe.chains(ask, route.entry)
        except BadInput as error:
            raise Halt("smoke", f"Nothing was spent. {error}") from None
        if extra := reach.beyond(route.reach.targets, live):
            files.write_json(catalog_file(terms, routing.config, route.entry), {"chains": live})
            wider.append(f"{route.name} can also reach {', '.join(extra)}")
    if wider:
        raise NotApproved(
            "The running router knows more than its config showed: "
            f"{'; '.join(wider)}. Nothing was spent. The next plan includes this."
        )


def catalog_file(terms: Routers, source: config.Config, entry: str) -> Path:
    """Return where a run leaves what the live router showed beyond its plan, for the next plan to hold."""
    return files.home() / "catalog" / f"{files.digest([terms.version, source.digest, entry])[:24]}.json"
