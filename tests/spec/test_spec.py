import codecs

import pytest

from benchgate.errors import BadInput
from benchgate.operations import specs
from support.bench import cli

CLEAN = """\
intent: private
dataset: {path: ./tâches}
agent: claude-code
endpoint: {url: "http://127.0.0.1:4356", key: "env:KEY"}
routes:
  strong: "@strong"
ceiling_usd: 25
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        (path := tmp_path / "spec.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return specs.load(path)

    return read


def test_all_missing_choices_come_in_one_message_before_any_discovery(tmp_path):
    (tmp_path / "spec.yaml").write_text("attempts: 2\n")
    result = cli("plan", tmp_path / "spec.yaml", env={"PATH": ""})
    assert result.code == 2 and not result.out
    assert [line.split()[1] for line in result.err.splitlines()[1:]] == [
        "dataset",
        "agent",
        "endpoint",
        "intent",
        "ceiling_usd",
    ]
    assert "{aws: " in result.err


def test_any_chooses_that_item_only(load):
    spec = load(CLEAN.replace("claude-code", "any"))
    assert spec.agent[0].name == "terminus-2" and spec.chosen == ["agent: terminus-2"]
    assert spec.routing.template.name == "auto-router"


@pytest.mark.parametrize(
    "text",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("agent: ", "agent:\u00a0"),
        CLEAN.replace("25", "$25"),
        CLEAN.replace("25", "25,00"),
        CLEAN.replace("claude-code", "Claude Code").replace("private", "PRIVATE"),
        CLEAN.replace("4356", "4356/v1/"),
    ],
)
def test_a_spec_means_the_same_however_it_was_saved(load, text):
    assert load(text) == load(CLEAN)


def test_a_version_keeps_its_spelling(load):
    assert load(CLEAN.replace("claude-code", "{name: codex, version: 0.10}")).agent[0].version == "0.10"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace('"@strong"', "@strong"), "line 6: a value that starts with @ needs quotes"),
        (
            CLEAN.replace("ceiling_usd", "celing_usd"),
            "line 7: unknown key `celing_usd`. Did you mean `ceiling_usd`?",
        ),
        (CLEAN.replace("key:", "kye:"), "line 4: `endpoint.kye`: unknown key. Did you mean `key`?"),
        (CLEAN + "ceiling_usd: 2500\n", "line 8: `ceiling_usd` repeats line 7"),
        (CLEAN.replace("25", "1,250"), "line 7: `ceiling_usd`: cannot read '1,250'"),
        (CLEAN.replace("25", "-1"), "line 7: `ceiling_usd`"),
        (CLEAN.replace("25", "true"), "line 7: `ceiling_usd`"),
        (CLEAN.replace("private", "comparison"), "at least two `routes`"),
        (CLEAN.replace("{path: ./tâches}", "{name: org/bench}"), "needs a fixed version"),
        (CLEAN + "routing: {custom: {entry: x}}\n", "`routing.custom.providers`: this is required"),
        (CLEAN.encode("latin-1"), "line 2 is not UTF-8"),
        ("a: " + "[" * 50 + "]" * 50, "limit of 40 levels"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30)),
            "aliases included",
        ),
    ],
)
def test_a_mistake_is_named_with_its_line(load, text, said):
    with pytest.raises(BadInput) as error:
        load(text)
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (CLEAN.replace("env:KEY", "sk-literal-123"), "endpoint.key"),
        (
            CLEAN.replace("claude-code", "{name: codex, kwargs: {llm_kwargs: {api_key: sk-literal-123}}}"),
            "llm_kwargs.api_key",
        ),
        (CLEAN + "harbor: {config: {verifier: {env: {JUDGE_KEY: sk-literal-123}}}}\n", "env.JUDGE_KEY"),
        (CLEAN.replace("key:", 'records: "postgres://u:sk-literal-123@h/d", key:'), "endpoint.records"),
    ],
)
def test_a_literal_key_is_refused_by_field_and_never_repeated(load, text, field):
    with pytest.raises(BadInput) as error:
        load(text)
    assert field in str(error.value) and "sk-literal" not in str(error.value)
