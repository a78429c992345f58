import re

import pytest

from tests.docs.pages import FENCE, PAGES, text_of


def links_of(page):
    return re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", FENCE.sub("", text_of(page)))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in links_of(page):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target.name), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {name.removeprefix("docs/") for name, _ in links_of("README.md")}
    assert PAGES.keys() - linked == {"README.md"}
