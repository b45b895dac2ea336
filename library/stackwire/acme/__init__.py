"""Certificates from an ACME authority, such as Let's Encrypt."""

from stackwire.acme.certificate import AcmeCertificateUnit

__all__ = ["AcmeCertificateUnit"]
