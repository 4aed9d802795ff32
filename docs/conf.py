"""Sphinx's settings. `make docs` builds the site, and needs no network."""

import dask_hslab

project = "dask_hslab"
release = dask_hslab.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# Headings get the anchors that GitHub gives them, so one link serves the site and the repository.
myst_heading_anchors = 3

# The docstrings state the types, in words that users know.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
default_role = "code"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"dask_hslab {release}"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
