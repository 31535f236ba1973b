"""Sagas and runs as text, diagrams and pages. Every function returns a string, in which users' text stays text."""

from stepsaga.pictures.graph_mermaid import as_mermaid
from stepsaga.pictures.graph_svg import as_svg
from stepsaga.pictures.graph_text import as_text
from stepsaga.pictures.page_of_check import check_page
from stepsaga.pictures.page_of_run import run_page
from stepsaga.pictures.timeline_text import timeline
from stepsaga.pictures.wording import plain

__all__ = ["as_mermaid", "as_svg", "as_text", "check_page", "plain", "run_page", "timeline"]
