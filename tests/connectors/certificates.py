"""A private CA with a certificate for 127.0.0.1 and one for a client."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

_SIGNS_CERTIFICATES = x509.KeyUsage(
    *[False] * 5, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False
)
_AUTHORITY = (x509.BasicConstraints(True, None), _SIGNS_CERTIFICATES)


class Authority:
    def __init__(self, folder):
        self._folder, self._key, self._name = folder, ec.generate_private_key(ec.SECP256R1()), _name("Test CA")
        self.ca_file = self._write("ca", self._certify(self._name, self._key, *_AUTHORITY))
        self.server_file, self.client_file = self._issue("server"), self._issue("client")

    def _issue(self, name):
        key, address = ec.generate_private_key(ec.SECP256R1()), x509.IPAddress(ip_address("127.0.0.1"))
        secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        return self._write(name, self._certify(_name(name), key, x509.SubjectAlternativeName([address])) + secret)

    def _certify(self, subject, key, *purposes):
        now, day = datetime.now(UTC), timedelta(days=1)
        draft = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for purpose in purposes:
            draft = draft.add_extension(purpose, critical=purpose in _AUTHORITY)
        # Python 3.13 and later demand these.
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        draft = draft.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)

    def _write(self, name, content):
        (path := self._folder / f"{name}.pem").write_bytes(content)
        path.chmod(0o600)
        return str(path)

    def server_context(self):
        """It demands a client certificate."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
        context.load_cert_chain(self.server_file)
        context.verify_mode = ssl.CERT_REQUIRED
        return context


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
