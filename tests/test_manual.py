"""The manual's generated tables, its navigation and its site."""

import json
import re

import pytest

from manual import ROOT, site, tables

PAGES = sorted((ROOT / "docs").rglob("*.md"))
INDEX = """## Guides

- [Sums](sums.md): a page.

### More

- [Log](../CHANGELOG.md)
"""
SUMS = r"""# Sums

[A program](../examples/add.py), [its folder](../examples), [above](#sums) and `[code](none.md)`.

| Cell |
|---|
| `a \| b` |

```math
\frac{1}{2}
```
"""


def test_no_table_has_drifted_from_the_code():
    texts = {page: page.read_text() for page in PAGES}
    drifted = [page.name for page, t in texts.items() if tables.rewritten(t, page.parent) != t]
    assert drifted == [], "Run `python -m manual.tables`."
    assert tables.unlisted([*texts.values()]) == []


def test_a_table_takes_the_codes_cells_and_keeps_the_pages_own():
    old = """<!-- generated: settings train kl.* -kl.in_reward -kl.estimator -->

| [`kl.weight`](#kl) | 7 |

<!-- generated: rewards -->

| Name | Options | Note |
|---|---|---|
| `dither` | `gone` | Mine |
| `no-such-reward` | | |
"""
    new = tables.rewritten(old, ROOT)
    assert "| [`kl.weight`](#kl) | `0.0` | The weight of the KL penalty" in new
    assert '| `dither` | `inner`, `scale=0.05`, `distribution="normal"`, `seed=0` | Mine |' in new
    assert "no-such-reward" not in new
    missing = set(tables.unlisted([new]))
    assert {"settings train: kl.in_reward", "rewards: flip", "methods: grpo"} <= missing
    assert missing.isdisjoint({"settings train: kl.weight", "rewards: dither"})


def test_every_page_is_listed():
    navigation = json.dumps(site.navigation((ROOT / "docs/index.md").read_text()))
    paths = [str(page.relative_to(ROOT)) for page in PAGES if page.name != "index.md"]
    assert [path for path in paths if navigation.count(f'"{path}"') != 1] == []


def test_the_navigation_follows_the_index():
    more = {"More": [{"Log": "CHANGELOG.md"}]}
    assert site.navigation(INDEX) == [{"Guides": [{"Sums": "docs/sums.md"}, more]}]


@pytest.fixture
def root(tmp_path):
    files = {"README.md": "# Home", "CHANGELOG.md": "# Log", "examples/add.py": "print(1 + 1)"}
    for name, text in {**files, "docs/index.md": INDEX, "docs/sums.md": SUMS}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_the_site_holds_what_it_links_to_and_asks_no_other_host(root):
    folder = site.build(root).parent
    page = (folder / "docs/sums.html").read_text()
    assert "<mfrac>" in page and "<code>a | b</code>" in page
    assert re.findall(r'(?:src|href)="(?:https?:)?//[^"]*', page) == []
    assert 'href="../examples/add.py.html"' in page
    assert "print" in (folder / "examples/add.py.html").read_text()


@pytest.mark.parametrize(
    ("target", "message"), [("sums.md#products", "not built"), ("../gone.py", "does not exist")]
)
def test_a_broken_link_fails_the_build(root, target, message):
    (root / "docs/index.md").write_text(f"{INDEX}\nSee [this]({target}).")
    with pytest.raises(SystemExit, match=message):
        site.build(root)
