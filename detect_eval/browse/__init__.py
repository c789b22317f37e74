"""The local page of ``detect-eval browse``: every image with its shapes, and decisions about its labels.

``dataset`` reads the inputs. ``outcomes`` and ``suspicions`` lay what the engine and the audit found out by row.
``listing`` and ``scene`` answer the page's two questions: which images, and what is on this one. ``ledger`` keeps the
decisions, and ``server`` guards and routes the requests. The scripts in ``assets`` only draw.
"""
