"""Pin a BitRouter release: its version, its archive for one architecture, and that archive's checksum."""

import os
import re

import httpx
from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.router.binary import PINNED
from benchgate.spec.aws import Release
from benchgate.util.files import Json

OFFICIAL_RELEASES = "https://api.github.com/repos/bitrouter/bitrouter/releases"
_TARGETS = {"x86_64": "x86_64-unknown-linux-gnu", "arm64": "aarch64-unknown-linux-gnu"}
_ASK = "Name one as `endpoint.aws.release: {version: V, url: URL, sha256: SUM}`."


class Archive(BaseModel):
    version: str
    url: str
    sha256: str


def _get(url: str) -> httpx.Response:
    try:
        return httpx.get(url, timeout=20, follow_redirects=True).raise_for_status()
    except httpx.HTTPStatusError as error:
        raise BadInput(f"{url} answers {error.response.status_code}: no such release. {_ASK}") from None
    except httpx.HTTPError as error:
        raise BadInput(f"Cannot read BitRouter's releases at {url}: {error}. {_ASK}") from None


def _listing(which: str) -> Json:
    url = f"{os.environ.get('BENCHGATE_RELEASES_URL') or OFFICIAL_RELEASES}/{which}"
    try:
        result = _get(url).json()
        assets = {asset["name"]: dict(asset) for asset in result["assets"]}
        return {"version": Release(version=result["tag_name"]).version, "assets": assets}
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{url} does not describe a release. {_ASK}") from None


def _order(version: str) -> tuple[list[int], bool, list[tuple[str, int]]]:
    """Semantic versioning's order: a pre-release comes before its release."""
    core, _, stage = version.partition("+")[0].partition("-")
    steps = [("", int(step)) if step.isdigit() else (step, 0) for step in stage.split(".")]
    return [int(number) for number in re.findall(r"\d+", core)], not stage, steps


def pinned(spec: Release | None) -> Release:
    """Return the release that was asked for, or the latest stable one."""
    release = spec or Release(version=_listing("latest")["version"])
    if _order(release.version) < _order(PINNED):
        which = "`endpoint.aws.release`" if spec else "The latest stable BitRouter"
        raise BadInput(
            f"{which} is {release.version}, which is older than benchgate can operate. "
            f"To accept {PINNED}, write `release: {PINNED}` under `endpoint.aws`."
        )
    return release


def archive(release: Release, architecture: str) -> Archive:
    if release.url and release.sha256:
        return Archive(version=release.version, url=release.url, sha256=release.sha256)
    assets = _listing(f"tags/v{release.version}")["assets"]
    name = f"bitrouter-{_TARGETS.get(architecture, architecture)}.tar.xz"
    if name not in assets:
        raise BadInput(f"BitRouter {release.version} has no {name}. {_ASK}")
    published = str(assets[name].get("digest") or "")
    if not published and (beside := assets.get(f"{name}.sha256")):
        published = _get(beside["browser_download_url"]).text
    match = re.search(r"\b[0-9a-f]{64}\b", published)
    if match and release.sha256 not in (None, match[0]):
        raise BadInput(f"`endpoint.aws.release.sha256` is not {match[0]}, which {name} is published with.")
    if not (sha256 := match[0] if match else release.sha256):
        raise BadInput(f"BitRouter {release.version} publishes no checksum for {name}. {_ASK}")
    return Archive(version=release.version, url=assets[name]["browser_download_url"], sha256=sha256)
