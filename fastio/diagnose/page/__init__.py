"""A run's report as one HTML file, without scripts or links."""

from fastio.diagnose.page.document import GENERATOR_TAG, render_page

__all__ = ["GENERATOR_TAG", "render_page"]
