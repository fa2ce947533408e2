"""The program inside the sandbox. It loads one strategy, then answers each bar with one line of JSON.

It uses the standard library alone, and benchgate trusts nothing that it says. The sandbox is what
keeps a strategy in. The watch kept here only names an attempt, so that it gets the right verdict.
"""

import json
import os
import resource
import struct
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

FILE = "<strategy>"
FIELDS = ("open", "high", "low", "close", "volume")
READS = ("open", "os.listdir", "os.scandir")
ESCAPES = ("socket.", "subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn", "ctypes.")


def send(**message: Any) -> None:
    replies.write(json.dumps(message).encode() + b"\n")
    replies.flush()


def end(kind: str, reason: str) -> NoReturn:
    """Exit at once, so that the strategy's own `except` cannot carry on."""
    send(rejected=kind, reason=reason[:400])
    os._exit(0)


class Series(list[float]):
    """One field of one symbol, from the first day to today."""

    __slots__ = ()

    def __getitem__(self, day: Any, item: Callable[..., Any] = list.__getitem__) -> Any:
        try:
            return item(self, day)
        except IndexError:
            if day >= 0:
                end("leak", f"It asked for the bar of day {day}, which is in the future")
            raise


def watch(library: tuple[str, ...]) -> Callable[[str, tuple[Any, ...]], None]:
    harmless = (*library, "<")  # to word a syntax error, Python looks for a file called <string>

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in READS and not (os.path.normpath(str(arguments[0])) + "/").startswith(harmless):
            end("leak", f"It tried to open {arguments[0]!r}")
        if event.startswith(ESCAPES):
            end("leak", f"It tried to reach outside its process, with {event}")

    return hook


def confine(seconds: int, memory: int) -> None:
    """Hard limits, which a process with no privileges cannot raise again."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC):
        resource.setrlimit(limit, (0, 0))


def play(source: str, symbols: list[str]) -> None:
    module = sys.modules["strategy"] = ModuleType("strategy")
    try:
        code = compile(source, FILE, "exec")
    except (SyntaxError, ValueError) as error:
        end("contract", f"It is not valid Python: {error}")
    exec(code, module.__dict__)
    if not callable(on_bar := getattr(module, "on_bar", None)):
        end("contract", "It defines no function `on_bar`")
    history = {symbol: SimpleNamespace(**{field: Series() for field in FIELDS}) for symbol in symbols}
    columns = [getattr(history[symbol], field) for symbol in symbols for field in FIELDS]
    frame = struct.Struct(f"={len(columns) + len(symbols) + 1}d")  # the bar, the weights and the equity
    send(loaded=True)
    for t, data in enumerate(iter(lambda: requests.read(frame.size), b"")):
        *values, equity = frame.unpack(data)
        for column, value in zip(columns, values, strict=False):
            column.append(value)
        held = dict(zip(symbols, values[len(columns) :], strict=True))
        context = SimpleNamespace(symbols=list(symbols), t=t, history=history, weights=held, equity=equity)
        decision = on_bar(context)
        try:
            send(decision=decision)
        except (TypeError, ValueError):
            end("contract", f"It returned {decision!r:.100}, which is not made of plain names and numbers")


def describe(error: BaseException) -> str:
    trace, where = error.__traceback__, ""
    while trace:
        if trace.tb_frame.f_code.co_filename == FILE:
            where = f" at line {trace.tb_lineno}"
        trace = trace.tb_next
    return f"It raised {type(error).__name__}{where}" + (f": {error}" if str(error) else "")


def main() -> None:
    seconds, megabytes = int(sys.argv[1]), int(sys.argv[2])
    confine(seconds, megabytes << 20)
    spare = bytearray(1 << 20)  # room in which to say that memory ran out
    sys.path[:] = [folder for folder in sys.path if folder]
    send(ready=True)
    given = json.loads(requests.readline())
    sys.addaudithook(watch(tuple(folder + "/" for folder in sys.path)))
    try:
        play(given["source"], given["symbols"])
    except MemoryError:
        del spare
        end("error", f"It passed the memory limit of {megabytes} MB")
    except ImportError as error:
        end("contract", f"{describe(error)}. Only the standard library is there")
    except BaseException as error:
        end("error", describe(error))


if __name__ == "__main__":
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.close(0)
    os.dup2(2, 1)  # what a strategy prints is counted, and is never taken for a reply
    main()
