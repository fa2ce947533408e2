"""Read the spec of any workload, or give one message that lists all that is missing or wrong."""

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from benchgate import workloads
from benchgate.benchmark.spec import HarborSpec
from benchgate.errors import BadInput, Problems, Unresolved, suggest
from benchgate.runs.named_spec import NamedSpec, default_name
from benchgate.spec.common import Common, Name
from benchgate.spec.fields import as_word
from benchgate.spec.validation import explain, literal_secrets
from benchgate.store import location
from benchgate.util.files import Json
from benchgate.util.trees import dig
from benchgate.util.userfiles import as_text, read_yaml


def load(path: Path, *, base: Path | None = None) -> Common:
    """Relative paths in the spec start from `base`, by default the spec's own folder."""
    document = read_yaml(path)
    data = document.data
    try:
        model = model_of(str(as_word(data.get("workload")) or workloads.DEFAULT))
    except BadInput as error:
        raise BadInput(f"{document.where(('workload',))}: {error}") from None
    known = [name for name, field in model.model_fields.items() if not field.exclude]
    unknown = [key for key in data if key not in known]
    problems = Problems(
        f"{document.where((key,))}: unknown key `{key}`.{suggest(key, known)}" for key in unknown
    )
    missing = model.missing(data)
    problems += [f"{name} is missing: {hint}" for name, hint in missing.items()]
    problems += literal_secrets(document, skip=("endpoint", "routing", "routes", "search", "bridge"))

    given = {key: value for key, value in data.items() if key not in unknown and key not in missing}
    context = {"base": base or path.absolute().parent}
    try:
        spec = model.model_validate(_choose(given) if model is HarborSpec else given, context=context)
    except ValidationError as error:
        problems += explain(error, document, ignore=set(missing))
    if problems:
        hint = " (`benchgate init` can write a spec)" if model is HarborSpec else ""
        raise Unresolved(list(dict.fromkeys(problems)), f"{path} is not ready{hint}:")
    return spec


def named(path: Path) -> NamedSpec:
    """Read what a spec is called and where its runs go, even if the rest of it is wrong."""
    path = path.expanduser().absolute()
    data = read_yaml(path).data
    return NamedSpec(
        name=_name(data.get("name")) or default_name(path),
        output=location.folder_of(str(as_text(data.get("output")) or "runs"), path.parent),
        path=path,
        reference=_name(data.get("reference")),
    )


def output_of(source: str) -> Path:
    """Return the output that a name stands for: a folder, a bucket, or a spec's."""
    folder = location.folder_of(source)
    return folder if location.is_url(source) or folder.is_dir() else named(Path(source)).output


def _name(value: object) -> str | None:
    with suppress(ValidationError):
        return TypeAdapter[str](Name).validate_python(value)
    return None


def model_of(workload: str) -> type[Common]:
    """Find a workload's spec. A mistake in a Harbor spec is reported without loading the rest."""
    return HarborSpec if workload == workloads.DEFAULT else workloads.get(workload).spec


def _choose(data: Json) -> Json:
    """Replace each `any` by our choice, and keep the list for the plan to show."""
    routes = data.get("routes")
    is_comparison = data.get("candidates") or (isinstance(routes, dict) and len(routes) > 1)
    intent = "comparison" if is_comparison else "private"
    ours: dict[str, tuple[object, str]] = {
        "dataset": ({"bundled": "demo"}, "the bundled demo tasks"),
        "agent": ("terminus-2", "terminus-2"),
        "endpoint": ({"launch": "local"}, "a private BitRouter on this machine"),
        "routing": ({"template": "auto-router"}, "the official template"),
        "intent": (intent, intent),
    }
    if dig(data, "dataset", "job_config"):
        ours["agent"] = ("any", "the job config's")
    left = [name for name in ours if str(data.get(name)).strip().lower() == "any"]
    chosen = [f"{name}: {ours[name][1]}" for name in left]
    return {**data, **{name: ours[name][0] for name in left}, "chosen": chosen}
