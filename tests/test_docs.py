import re
from pathlib import Path

from same_server.settings import Settings

ROOT = Path(__file__).parent.parent


def test_the_settings_page_lists_every_setting():
    listed = re.findall(r"^\| `--([a-z-]+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name.replace("_", "-") for name in Settings.model_fields)


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        p.parent / to for p in pages for to in re.findall(r"\]\(([\w./-]+)[#)]", p.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []
