"""Run the tasks of `benchgate tasks`, whose images are local and whose sandboxes have no network."""

import json

from benchgate.errors import BadInput
from benchgate.harbor import agents, jobconfig, leftovers, sandbox
from benchgate.harbor.datasets import Found
from benchgate.harbor.spec import JobSpec
from benchgate.harbor.terms import Address, Agent, Relay
from benchgate.runs.folder import Run
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.markup import some

_SOCKET = "/run/meter/socket"
_READ_PORT = "port=$${METER_URL##*:}; port=$${port%%/*}"


def image_of(task: Found) -> str | None:
    """Return the image from which a mined task starts. Any other task has none."""
    image = trees.dig(task.settings, "metadata", "mined_image")
    return str(image) if image else None


def _images(tasks: list[Found]) -> list[str]:
    return sorted(set(filter(None, map(image_of, tasks))))


def check(environment: str, tasks: list[Found]) -> None:
    images = _images(tasks)
    if images and environment != "docker":
        raise BadInput(
            f"Mined tasks hold your private code in local images, so they cannot run on {environment}. "
            "Use `environment: docker`."
        )
    missing = [image for image in images if not sandbox.has_image(image)]
    if missing:
        raise BadInput(
            f"Docker lacks the tasks' image {some(missing, 3)}. "
            "To build it, run `benchgate tasks` again with the same --output."
        )


def relayed(address: Address, spec: JobSpec, agent: Agent, tasks: list[Found]) -> Address:
    """Return the meter's address as the agent sees it, which in a mined task is the sandbox's loopback."""
    images = _images(tasks)
    if not images or not agent.in_sandbox:
        return address
    if spec.metering != "meter" or address.url:
        raise BadInput(
            f"{agent.name} calls its model from the sandbox, and a mined task can reach only the meter "
            "on this machine. Remove `metering: direct` and `meter.url`."
        )
    relay = Relay(image=images[0], meter_host=address.host)
    return address.model_copy(update={"host": sandbox.LOOPBACK.host, "relay": relay})


def with_relay(config: Json, run: Run, relay: Relay | None) -> Json:
    """Add the relay to a job's config, as a Compose overlay. Harbor gives the verifier no overlay."""
    if not relay:
        return config
    overlay = run.harbor / f"relay-{files.digest(relay.model_dump())[:12]}.yaml"
    files.write_text(overlay, json.dumps(_compose(relay, run.id), indent=2) + "\n")
    return jobconfig.with_overlay(config, overlay)


def _compose(relay: Relay, run_id: str) -> Json:
    """Carry one port of the sandbox's loopback to the meter.

    One container listens in the sandbox's own network, another has a way out, and a socket joins them. The
    port comes from a variable, since Harbor locks a job's files and a resumed job's meter has another.
    """

    def socat(source: str, target: str) -> Json:
        return {
            "image": relay.image,
            "pull_policy": "never",
            "entrypoint": ["sh", "-c", f"{_READ_PORT}; exec socat {source} {target}"],
            "environment": {"METER_URL": f"${{{agents.URL}}}"},
            "labels": {leftovers.LABEL: run_id},
            "stop_grace_period": "0s",
        }

    inside = socat(f"TCP4-LISTEN:$$port,bind={sandbox.LOOPBACK.host},fork", f"UNIX-CONNECT:{_SOCKET}")
    outside = socat(f"UNIX-LISTEN:{_SOCKET},fork", f"TCP:{relay.meter_host}:$$port")
    return {
        "services": {
            "meter-inside": inside | {"network_mode": "service:main", "volumes_from": ["meter-outside"]},
            "meter-outside": outside | {"network_mode": "bridge", "volumes": ["/run/meter"]},
        }
    }
