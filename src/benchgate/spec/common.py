"""The sections that the specs of all workloads share."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PrivateAttr, ValidationInfo, model_validator

from benchgate.errors import BadInput
from benchgate.spec.fields import Count, LocalPath, Section, Text, Word
from benchgate.spec.prices import Price
from benchgate.store import location


def _working_copy_of_url(value: object) -> object:
    if not (isinstance(value, str) and location.is_url(value)):
        return value
    try:
        return location.folder_of(value)
    except BadInput as error:
        raise ValueError(str(error)) from None


Output = Annotated[
    LocalPath, BeforeValidator(_working_copy_of_url), PlainSerializer(location.name_of, when_used="json")
]
"""Written as a folder or a bucket's URL. A bucket is held as the path of its working copy."""


class Limits(Section):
    """Bounds for models that have no price."""

    requests: Count
    tokens: Count


Name = Annotated[Text, Field(pattern=r"^\w[\w .-]*$", max_length=60)]


class Common(Section):
    """What the spec of every workload has."""

    CHOICES: ClassVar[dict[str, str]] = {}
    """The keys that have no default, each with a hint for whoever left it out."""

    workload: Annotated[str, Word]
    name: Name | None = None
    """What the spec's history, limits and rotation belong to. By default, the file's name less its suffix."""
    reference: Name | None = None
    """The id of a run under `output` that the watch starts from, such as the one that justified shipping."""
    prices: dict[str, Price] = {}
    limits: Limits | None = None
    output: Output = Field(default=Path("runs"), validate_default=True)
    """The folder under which each run gets its own, or s3://BUCKET/PREFIX."""
    approval_timeout_sec: Count = 3600
    notify: Annotated[Text, Field(pattern=r"^([\w-]+/)?[\w-]+$")] | None = None
    """A webhook made with `benchgate block set notify`, or any Prefect notification block as type/name."""

    _written_paths: dict[str, str] = PrivateAttr(default={})

    @property
    def written_paths(self) -> dict[str, str]:
        """Each absolute path in this spec, with the way in which its file wrote it."""
        return self._written_paths

    @model_validator(mode="after")
    def _keep_written_paths(self, info: ValidationInfo) -> Self:
        self._written_paths = (info.context or {}).get("written", {})
        return self

    @classmethod
    def missing(cls, data: dict[str, Any]) -> dict[str, str]:
        """Return the choices that `data` leaves open."""
        return {name: hint for name, hint in cls.CHOICES.items() if data.get(name) in (None, "", {}, [])}


class Meter(Section):
    listen: Text
    """The address on this machine that the meter binds."""
    host: Text | None = None
    """The name by which agents reach that address, where it differs."""
