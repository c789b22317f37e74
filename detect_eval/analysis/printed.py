"""How an analysis shows itself at a prompt and in a notebook: as its report."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detect_eval.report.document import Document


class Printed(ABC):
    @abstractmethod
    def document(self) -> "Document":
        """The report, without the warnings."""

    def __repr__(self) -> str:
        from detect_eval.report.document import as_text

        return as_text(self._with_warnings()).rstrip("\n")

    def _repr_html_(self) -> str:
        from detect_eval.report.document import as_html

        return as_html(self._with_warnings())

    def _with_warnings(self) -> "Document":
        from detect_eval.report.evaluation import warning_blocks

        return self.document() + warning_blocks(getattr(self, "warnings", ()))
