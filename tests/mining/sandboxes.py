"""An image for mined Python projects, made with no network, and a project with every awkward feature."""

import random
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from mining.repositories import Repo, function_and_test

_PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments")
LARGE_BYTES = 3 << 20


def docker(*arguments, **options):
    return subprocess.run(
        ["docker", *map(str, arguments)], check=True, capture_output=True, text=True, **options
    ).stdout


def build_python_image(tag):
    """Add this machine's git and pytest to the conformance suite's image that has Python, tmux and socat."""
    git = shutil.which("git", path="/usr/bin") or shutil.which("git")
    libraries = re.findall(r"=> (\S*lib(?:pcre|z)\S*)", subprocess.check_output(["ldd", git], text=True))
    with tempfile.TemporaryDirectory() as context:
        root = Path(context, "root/usr/local")
        packages = root / "pytest"
        installed = Path(sysconfig.get_path("purelib"))
        for name in _PYTEST:
            for folder in (installed / name, *installed.glob(f"{name}-*.dist-info")):
                shutil.copytree(folder, packages / folder.name)
        shutil.copy(installed / "py.py", packages)
        for folder, programs in {"bin": [git], "lib": libraries}.items():
            (root / folder).mkdir()
            for program in programs:
                shutil.copy(program, root / folder)
        (root / "bin/python").symlink_to("/usr/bin/python3")
        Path(context, "Dockerfile").write_text(
            "FROM benchgate-host:1\nCOPY root /\nENV PYTHONPATH=/usr/local/pytest\n"
            "RUN python -m compileall -q /usr/local/pytest/_pytest /usr/local/pytest/pluggy\n"
        )
        docker("build", "-q", "--network=none", "-t", tag, context)


def remove_images(*patterns):
    filters = [f"--filter=reference={pattern}" for pattern in patterns]
    tags = docker("images", "--format={{.Repository}}:{{.Tag}}", *filters).split()
    subprocess.run(["docker", "rmi", *tags], capture_output=True)


FIX = "price * (100 + rate()) // 100"


def make_shop(folder, name):
    """Return a repository, and its commits by what should become of them."""
    rates = Repo(folder / "rates")
    rates.commit("Start", {"vat.txt": "20\n"})
    shop = Repo(folder / name)
    shop.git("submodule", "add", rates.path, "vendor/rates")
    shop.commit(
        "Start",
        {
            "shop/__init__.py": "",
            "shop/tâx.py": """\
                def rate():
                    return int(open("vendor/rates/vat.txt").read())

                def with_tax(price):
                    return price * (100 - rate()) // 100
            """,
            "tests/test_tâx.py": "from shop.tâx import *\n\ndef test_rate():\n    assert rate() == 20\n",
            "données/prix €.txt": "1\r\n",
        },
    )
    commits = {}
    shop.branch("tax")
    shop.commit("Mend it", shop.replace("shop/tâx.py", "100 - rate", "100 + rate"))
    shop.commit(
        "Test it", {"tests/test_tâx.py": "+\ndef test_tax_is_added():\n    assert with_tax(100) == 120\n"}
    )
    commits["merge"] = shop.merge(
        "tax", "Merge pull request #1 from a/tax\n\nTax makes prices lower, not higher"
    )
    shop.commit("Add the catalogue", {"catalogue.bin": random.Random(1).randbytes(LARGE_BYTES)})
    commits["feature"] = shop.commit("Count the <b>open</b> tills: always one", function_and_test("tills"))
    commits["thin"] = shop.commit("wip", function_and_test("shelves"))
    commits["passes"] = shop.commit(
        "Tidy the tills",
        {"shop/tills.py": "+# tidy\n", "tests/test_tills.py": "+\ndef test_more():\n    assert tills()\n"},
    )
    commits["flaky"] = shop.commit(
        "List the aisles in their order",
        {
            "shop/aisles.py": "def aisles():\n    return list({'bread', 'milk', 'tea', 'jam'})\n",
            "tests/test_aisles.py": """\
                import os
                from shop.aisles import aisles

                def test_order():
                    assert aisles()
                    assert os.environ["PYTHONHASHSEED"] != "3"
            """,
        },
    )
    shop.commit("Queue", {"shop/queue.py": "def wait():\n    while True: pass\n"})
    commits["timeout"] = shop.commit(
        "Stop customers waiting for ever in the queue",
        {
            "shop/queue.py": "def wait():\n    return 1\n",
            "tests/test_queue.py": "from shop.queue import wait\n\ndef test_wait():\n    assert wait()\n",
        },
    )
    return shop, commits
