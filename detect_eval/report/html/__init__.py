"""One HTML file that opens offline. It shows values that the analyses computed, and computes none of its own."""

from detect_eval.report.html.page import write_html

__all__ = ["write_html"]
