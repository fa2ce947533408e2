"""A config that the real BitRouter rejects gets one sentence, with a line of the user's own file."""

import pytest

from support.bench import cli

SPEC = """\
intent: private
dataset: {bundled: demo}
agent: terminus-2
environment: local
endpoint: {launch: local}
routing: {config: ./bitrouter.yaml, template: false}
routes: {work: "@work"}
ceiling_usd: 50
"""
CONFIG = """\
inherit_defaults: false
registry: {enabled: false}
providers:
  lab:
    api_base: http://127.0.0.1:9/v1
    api_protocol: [{"*": [chat_completions]}]
    models:
      - id: big
        pricing: {input_micro_usd_per_token: 2, output_micro_usd_per_token: 8}
presets:
  work: {model: "lab:big"}

# A comment, which the copy
# that BitRouter sees has not.
"""


@pytest.mark.parametrize(
    ("more", "sentence"),
    [
        (
            'policy_table:\n  tiers: {main: "lab:big"}\n  default_tier: main\n',
            "unknown field `policy_table`, at line 15 of bitrouter.yaml.",
        ),
        (
            "upstream:\n  timeouts: {read_secs: soon}\n",
            "invalid u64, in `upstream.timeouts.read_secs`, at line 16 of bitrouter.yaml.",
        ),
    ],
)
def test_a_rejected_config_is_explained_at_its_own_line(tmp_path, more, sentence):
    (tmp_path / "bitrouter.yaml").write_text(CONFIG + more)
    (tmp_path / "spec.yaml").write_text(SPEC)
    result = cli("plan", tmp_path / "spec.yaml")
    assert result.code == 2
    assert " ".join(result.err.split()).endswith(f"bitrouter.yaml: {sentence}")
