"""Finding secrets in text. A pattern looks only so far, or keeps what it read, so none is slow."""

from ctxrot_pipeline.privacy.redaction.redactor import REDACTED, Redactor

__all__ = ["REDACTED", "Redactor"]
