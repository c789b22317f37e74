"""How an analysis shows itself at a prompt and in a notebook: as its report."""


class Printed:
    def __repr__(self) -> str:
        from detect_eval.report.document import as_text
        from detect_eval.report.printed import document_of

        return as_text(document_of(self)).rstrip("\n")

    def _repr_html_(self) -> str:
        from detect_eval.report.document import as_html
        from detect_eval.report.printed import document_of

        return as_html(document_of(self))
