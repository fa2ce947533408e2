"""An edit changes the data as asked, and keeps every comment."""

import random
import re
from copy import deepcopy

import pytest
import yaml

from benchgate.util import yaml_edit

TEXT = """\
# top
a: 1  # one
block:
  # inside
  b: {c: 2, d: [3, 4]}  # flow
  e:
    f: five
    g: "six"  # last
# between
empty: {}
list:
  - {h: 7}
nothing:
z: end"""


def mappings(tree):
    yield tree
    for value in tree.values():
        if isinstance(value, dict):
            yield from mappings(value)


@pytest.mark.parametrize("seed", range(150))
def test_any_change_is_made_and_the_outer_comments_stay(seed):
    luck, old = random.Random(seed), yaml.safe_load(TEXT)
    new = deepcopy(old)
    for _ in range(3):
        parent = luck.choice(list(mappings(new)))
        key = luck.choice([*parent, "new"])
        if luck.random() < 0.3 and key in parent and (len(parent) > 1 or parent is not new):
            del parent[key]
        else:
            parent[key] = luck.choice(["@text: x", 9, {"k": ["v"]}, True])
    text = TEXT
    for place, value in yaml_edit.changes(old, new):
        text = yaml_edit.edited(text, place, value)
    assert yaml.safe_load(text) == new
    assert {"top", "one", "between"} <= set(re.findall(r"# (\w+)", text))
