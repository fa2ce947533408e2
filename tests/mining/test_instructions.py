"""An instruction states the problem and the names that the tests need, and not the fix."""

import pytest

from benchgate.mining.instruction import write_instruction

CART = "def total(prices):\n    return sum(prices)\n"
FIXED = "def total(prices):\n    return round(sum(prices) + 0.001, 2)\n"
TEST = "from shop.cart import total\n\ndef test_total():\n    assert total([0.1, 0.2]) == 0.3\n"
PROBLEM = "Totals show fractions of a cent on the receipt"


@pytest.fixture
def written(repo):
    repo.commit("Begin", {"shop/cart.py": CART, "CHANGES.md": "- The first release.\n"})

    def write(message, contents=None, errors=()):
        repo.commit(message, contents or {"shop/cart.py": FIXED, "tests/test_cart.py": TEST})
        return repo.with_newest(lambda *newest: write_instruction(*newest, "pytest", list(errors)))

    return write


def flags(instruction):
    return [flag.reason for flag in instruction.flags]


@pytest.mark.parametrize("message", [PROBLEM, "レシートの合計金額に端数が表示されてしまう"])
def test_a_plain_statement_of_the_problem_is_fair(written, message):
    instruction = written(message)

    assert instruction.text.startswith(f"{message}\n\nThe repository is in")
    assert flags(instruction) == []


def test_hashes_links_and_people_are_removed(written):
    body = "Broken since 1a2b3c4d5e.\nFixes #12\nhttps://example.com/pull/7\n\nSigned-off-by: A <a@localhost>"

    text = written(f"{PROBLEM} (#13)\n\n{body}").text

    assert text.startswith(f"{PROBLEM}\n\nBroken since .\n\nThe repository is in")


@pytest.mark.parametrize("message", ["fix", "WIP", "Fix #123", "Address review comments", "fix total"])
def test_a_message_that_says_nothing_is_flagged(written, message):
    assert flags(written(message)) == ["thin-instruction"]


@pytest.mark.parametrize(
    "body", ["It is now:\n\n    return round(sum(prices) + 0.001, 2)", "Totals need `sum(prices)+0.001`."]
)
def test_a_message_that_quotes_the_fix_is_flagged(written, body):
    assert flags(written(f"{PROBLEM}\n\n{body}")) == ["gives-fix-away"]


def test_a_paragraph_that_explains_the_fix_is_cut(written):
    instruction = written(f"{PROBLEM}\n\nMended by calling round() on the sum.")

    assert "round" not in instruction.text
    assert flags(instruction) == []


def test_the_changelog_is_preferred_to_the_messages_body(written):
    contents = {
        "shop/cart.py": FIXED,
        "tests/test_cart.py": TEST,
        "CHANGES.md": f"+- {PROBLEM}. :issue:`4`\n",
    }

    instruction = written("Fix totals\n\nNow round(sum(prices) + 0.001, 2)", contents)

    assert instruction.text.startswith(f"Fix totals\n\n{PROBLEM}.\n\nThe repository is in")


def test_a_pull_requests_title_replaces_the_merges_subject(repo, written):
    repo.branch("mend")
    repo.commit("Receipts had three decimals", {"shop/cart.py": FIXED, "tests/test_cart.py": TEST})
    repo.merge("mend", f"Merge pull request #5 from ann/mend\n\n{PROBLEM}")

    instruction = repo.with_newest(lambda *newest: write_instruction(*newest, "pytest", []))

    assert instruction.text.startswith(f"{PROBLEM}\n\nReceipts had three decimals\n\n")


def test_new_names_that_the_tests_use_are_stated_without_their_bodies(written):
    source = '''
        def total(
            prices,
            tax=0,  # a share
        ):
            return _with_tax(sum(prices), tax)

        def _with_tax(amount, tax):
            return amount * (1 + tax)

        class Cart:
            """Holds prices until the till."""

            def __init__(self):
                self.is_paid = False
                self._lines = []
    '''
    test = "from shop import Cart, total\n\nassert total([1], tax=1) == 2\nassert not Cart().is_paid\n"

    text = written(
        "Let a cart be taxed and paid for", {"shop/cart.py": source, "tests/test_cart.py": test}
    ).text

    assert text.split("\n\n")[2].splitlines() == [
        "- `def total(prices, tax=0)`, in `shop/cart.py`.",
        "- `class Cart`, in `shop/cart.py`. Holds prices until the till.",
        "- `def __init__(self)`, in `Cart` in `shop/cart.py`.",
        "- `is_paid`, in `Cart` in `shop/cart.py`.",
        "- It must be reachable as `from shop import Cart`.",
    ]


@pytest.mark.parametrize(
    ("contents", "line"),
    [
        (
            {
                "cart.go": "// Empty reports on it.\nfunc (c *Cart) Empty() bool { return true }\n",
                "cart_test.go": "c.Empty()\n",
            },
            "- `func (c *Cart) Empty() bool`, in `Cart` in `cart.go`. Empty reports on it.",
        ),
        (
            {
                "src/cart.rs": "impl<'a> Cart<'a> {\n    pub fn empty(&self) -> bool { true }\n}\n",
                "tests/cart.rs": "cart.empty();\n",
            },
            "- `pub fn empty(&self) -> bool`, in `Cart` in `src/cart.rs`.",
        ),
        (
            {
                "cart.js": "class Cart {\n  empty(all) {\n    return 1;\n  }\n}\n",
                "cart.test.js": "c.empty();\n",
            },
            "- `empty(all)`, in `Cart` in `cart.js`.",
        ),
    ],
)
def test_new_names_are_found_in_other_languages(written, contents, line):
    assert line in written(PROBLEM, contents).text.splitlines()


RAISES = {
    "shop/cart.py": 'def total(prices):\n    raise ValueError(f"price {prices} is below zero")\n',
    "tests/test_cart.py": 'with raises(ValueError, match="is below zero"):\n    total([-1])\n',
}


def test_a_string_that_the_tests_demand_and_nobody_states_is_flagged(written):
    (flag,) = written("Refuse a negative price in the cart", RAISES).flags

    assert (flag.reason, flag.detail) == ("unstated-string", "is below zero")


def test_a_string_that_the_message_states_is_fair(written):
    assert flags(written('Refuse a negative price, saying that it "is below zero"', RAISES)) == []


@pytest.mark.parametrize(
    ("message", "category"),
    [
        ("Fix the added tax", "bug-fix"),
        ("feat: support coupons", "feature"),
        ("Rename total", "refactoring"),
        ("Raise on a bad price instead of dropping it", "bug-fix"),
    ],
)
def test_the_category_follows_the_title(written, message, category):
    assert written(message).category == category


def test_what_the_change_adds_to_the_documentation_is_quoted(written):
    sentence = "A total is always a whole number of cents."
    contents = {"shop/cart.py": FIXED, "tests/test_cart.py": TEST, "docs/cart.md": f"# Carts\n\n{sentence}\n"}

    assert f"The documentation will say:\n\n> {sentence}\n\n" in written("Fix totals", contents).text


@pytest.mark.parametrize("title", ["Version 11.0.1", "chore(release): v2.0.0", "Prepare for 1.4 release"])
def test_a_release_is_flagged_however_much_its_notes_say(written, title):
    assert flags(written(f"{title}\n\n{PROBLEM}")) == ["thin-instruction"]


def test_merged_commits_that_repeat_the_title_or_tidy_up_are_left_out(repo):
    repo.branch("totals")
    repo.commit(f"fix: {PROBLEM.lower()}", {"shop/cart.py": FIXED})
    repo.commit("Refunds show them too", {})
    repo.commit("Add a test of the till", {"tests/test_cart.py": TEST})
    repo.merge("totals", f"Merge pull request #2 from a/totals\n\nIssue 1: {PROBLEM}")

    instruction = repo.with_newest(lambda *newest: write_instruction(*newest, "pytest", []))

    assert instruction.text.startswith(f"{PROBLEM}\n\nRefunds show them too\n\nThe hidden tests rely")


def test_a_name_is_stated_once_though_its_stub_has_it_too(written):
    contents = {
        "shop/till.py": "def change(paid):\n    return paid\n",
        "shop/till.pyi": "def change(paid: int) -> int: ...\n",
        "tests/test_till.py": "from shop.till import change\n\ndef test_it():\n    assert change(1)\n",
    }

    assert written(PROBLEM, contents).text.count("def change") == 1


def test_a_method_whose_signature_stays_is_not_pointed_out(repo, written):
    source = "class Cart:\n    def note(self, text):\n        self.paper.note = text\n"
    repo.commit("Notes", {"shop/cart.py": source})
    contents = {
        "shop/cart.py": source.replace("= text", "= text.strip()"),
        "tests/test_cart.py": "def test_note(cart):\n    cart.note(' ')\n",
    }

    assert "def note" not in written(PROBLEM, contents).text
