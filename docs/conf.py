"""Sphinx's settings for `make docs`. The pages are plain Markdown, and the README is the front page."""

import re

import tracer

project, release, html_title = "tracer", tracer.__version__, "tracer"
extensions, html_theme = ["myst_parser"], "furo"
root_doc, include_patterns = "README", ["*.md", "docs/**"]
# Sphinx follows links as it looks for pages, and the Wine in .tools has one to the whole disk.
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
html_show_copyright = html_show_sourcelink = False


def add_sidebar(app, name, source):
    """Makes the sidebar from the README's table of pages. A page that the table lacks fails the build."""
    for caption, links in re.findall(r"^\| (\w[^|]*) \| (\[.*)", source[0], re.MULTILINE) if name == root_doc else ():
        pages = "\n".join(re.findall(r"\((\S+)\.md\)", links))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_sidebar)
