"""Six tasks that are as awkward as Terminal-Bench's, in an image that holds no agent."""

import struct
import zlib

from benchgate.simulator import tasks
from benchgate.simulator.tasks import IMAGE, Task
from benchgate.util import files

PDF = Task(
    "read-pdf",
    "Write the total on the invoice /app/invoice.pdf to /app/answer.txt.",
    "grep -ao 'Total [0-9]*' /app/invoice.pdf | cut -d' ' -f2 > /app/answer.txt",
    '[ "$(cat /app/answer.txt)" = 417 ]',
    opens="/app/invoice.pdf",
)
IMAGE_TASK = Task(
    "view-image",
    "Write the width of the picture /app/square.png to /app/answer.txt.",
    "od -An -tu1 -j19 -N1 /app/square.png | xargs > /app/answer.txt",
    '[ "$(cat /app/answer.txt)" = 8 ]',
    opens="/app/square.png",
)
FAILING = next(task for task in tasks.TASKS if task.first_try)
STEPS = (
    Task(
        "draft",
        "Start /app/list.txt with a line that says one.",
        "echo one > /app/list.txt",
        "grep -q one /app/list.txt",
    ),
    Task(
        "extend",
        "Add a line that says two to /app/list.txt.",
        "echo two >> /app/list.txt",
        '[ "$(xargs < /app/list.txt)" = "one two" ]',
    ),
)
SIDECAR = Task(
    "second-container",
    "Write the address of the host called store to /app/answer.txt.",
    "getent hosts store > /app/answer.txt",
    "grep -q store /app/answer.txt",
)
APART = Task(
    "separate-verifier",
    "Write the word apart to /app/answer.txt.",
    "echo apart > /app/answer.txt && touch /app/only-the-agent-sees-this",
    "grep -q apart /app/answer.txt && [ ! -e /app/only-the-agent-sees-this ]",
)
KNOWN = (PDF, IMAGE_TASK, FAILING, *STEPS, SIDECAR, APART)
"""What the simulated model must be told of."""
COUNT = 6

_PDF = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 50]/Contents 4 0 R>>endobj
4 0 obj<</Length 31>>stream
BT 10 20 Td (Total 417) Tj ET
endstream endobj
trailer<</Root 1 0 R>>
%%EOF
"""


def _png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * 8) * 8))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def write_with_file(folder, task, image=IMAGE):
    """Harbor puts the files of `environment/` in a prebuilt image's working folder."""
    tasks.write(folder / task.name, task, image=image)
    name = task.opens.rpartition("/")[2]
    (folder / task.name / "environment" / name).write_bytes(_PDF if task is PDF else _png())


def write_apart(folder, task=APART):
    tasks.write(folder / task.name, task, image=IMAGE)
    settings = folder / task.name / "task.toml"
    apart = settings.read_text().replace("[verifier]\n", '[verifier]\nenvironment_mode = "separate"\n')
    settings.write_text(f'artifacts = ["/app/answer.txt"]\n\n{apart}')


def _write_steps(folder):
    for step in STEPS:
        tasks.write(folder / "steps" / step.name, step, image=IMAGE)
        (folder / "steps" / step.name / "environment").rmdir()
        (folder / "steps" / step.name / "task.toml").replace(folder / "task.toml")
    with (folder / "task.toml").open("a") as settings:
        settings.writelines(f'\n[[steps]]\nname = "{step.name}"\n' for step in STEPS)
    (folder / "environment").mkdir()


def write(folder):
    write_with_file(folder, PDF)
    write_with_file(folder, IMAGE_TASK)
    tasks.write(folder / FAILING.name, FAILING, image=IMAGE)
    _write_steps(folder / "two-steps")
    tasks.write(folder / SIDECAR.name, SIDECAR, image=IMAGE)
    store = f"services:\n  store: {{image: '{IMAGE}', command: sleep infinity, stop_grace_period: 0s}}\n"
    files.write_text(folder / SIDECAR.name / "environment/docker-compose.yaml", store)
    write_apart(folder)
