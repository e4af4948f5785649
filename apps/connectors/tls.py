"""A private CA and a client certificate, as options of a system."""

import ssl
from collections.abc import Iterator
from typing import Annotated

from django.utils.translation import gettext as _
from pydantic import AfterValidator, Field

from apps.connectors import failures
from apps.connectors.base import Fault
from apps.connectors.failures import Effect
from apps.core.specs import Spec


def _absolute(path: str) -> str:
    if path and (not path.startswith("/") or "\0" in path):
        raise ValueError(_("must be an absolute path on the gateway's machine"))
    return path


File = Annotated[str, AfterValidator(_absolute)]


class TlsOptions(Spec):
    ca_file: File = Field("", title="CA file", description="PEM. The only authorities trusted for this system.")
    client_cert_file: File = Field("", title="Client certificate file", description="PEM. It may hold the key too.")
    client_key_file: File = Field("", title="Client key file", description="PEM, without a passphrase.")

    @property
    def files(self) -> list[str]:
        return [path for path in (self.ca_file, self.client_cert_file, self.client_key_file) if path]

    def tls_faults(self, *, uses_tls: bool) -> Iterator[Fault]:
        if self.client_key_file and not self.client_cert_file:
            yield "options.client_key_file", _("needs client_cert_file.")
        if self.files and not uses_tls:
            yield "options", _("name certificates, but the url does not use TLS.")

    def context(self, *, also_public_authorities: bool = False) -> ssl.SSLContext:
        """It reads files, so it blocks."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file or None)
            if self.ca_file and also_public_authorities:
                context.load_default_certs()
            if self.client_cert_file:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.client_cert_file, self.client_key_file or None, password="")
        except OSError:
            raise failures.denied("a certificate or key file cannot be read as PEM", Effect.NONE) from None
        return context
