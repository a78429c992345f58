"""The manual as a site, for `make docs`. The README's links give the order of the pages."""

import re

project = html_title = "fastio"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
smartquotes = False
html_theme = "furo"
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # For 100 columns.
html_copy_source = html_show_copyright = False


def add_navigation(app, page, source):
    """Each part of the README's manual becomes a group in the side bar."""
    if page != root_doc:
        return
    for caption, part in re.findall(r"^### (.+)\n((?:.*\n(?!#))*)", source[0], re.M):
        pages = "\n".join(re.findall(r"\]\(([\w/-]+)\.md\)", part))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
