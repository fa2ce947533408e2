"""Let an agent reach the meter, and nothing else, from a sandbox that has no network."""

from benchgate.util.files import Json

HOST = "127.0.0.1"
"""Where the agent finds the meter."""
_SOCKET = "/run/meter/socket"


def meter_overlay(image: str, labels: dict[str, str]) -> Json:
    """Return a Compose overlay that carries one port of the sandbox's loopback to the meter.

    One container listens in the sandbox's own network, another has a way out, and a socket joins them. The
    agent can enter neither. `image` is any mined task's, since they all have socat. Harbor's environment must
    give the meter's address, as a container reaches it, in BENCHGATE_METER_HOST and BENCHGATE_METER_PORT.
    """
    relay = {
        "image": image,
        "pull_policy": "never",
        "entrypoint": ["socat"],
        "volumes": ["meter-socket:/run/meter"],
        "labels": labels,
        "stop_grace_period": "0s",
    }
    inside = [f"TCP4-LISTEN:${{BENCHGATE_METER_PORT}},bind={HOST},fork,reuseaddr", f"UNIX-CONNECT:{_SOCKET}"]
    outside = [
        f"UNIX-LISTEN:{_SOCKET},fork,unlink-early",
        "TCP:${BENCHGATE_METER_HOST}:${BENCHGATE_METER_PORT}",
    ]
    return {
        "services": {
            "meter-inside": relay | {"network_mode": "service:main", "command": inside},
            "meter-outside": relay | {"network_mode": "bridge", "command": outside},
        },
        "volumes": {"meter-socket": {"labels": labels}},
    }
