"""The quant arena: models write trading strategies, which are audited for leaks and scored."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchgate.lifecycle.workload import Workload
    from benchgate.quant.spec import QuantSpec


def load() -> "Workload[QuantSpec]":
    from benchgate.quant.workload import WORKLOAD

    return WORKLOAD
