"""Makes keys and certificates, and tells whether one still fits its purpose."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFETIME = timedelta(days=3653)
RENEWAL_WINDOW = timedelta(days=90)
# So that a host whose clock is a little behind accepts a new certificate.
BACKDATING = timedelta(minutes=5)

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


@dataclass(frozen=True)
class Identity:
    """One certificate that some component needs. It serves TLS if it has `names`."""

    file: str
    common_name: str
    authority: str = "ca"
    group: str = ""
    names: frozenset[str] = frozenset()
    client: bool = True
    operator: bool = False
    """Whether only a command-line tool uses it, so that a new one needs no restart."""


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: Key
    chain: tuple[x509.Certificate, ...] = ()
    """The authorities above it, if it is an intermediate."""


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def new_token_key() -> Key:
    """RSA, since RS256 is the one algorithm that every outside verifier of tokens takes."""
    return rsa.generate_private_key(65537, 2048)


def load_key(pem: bytes) -> Key:
    key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    if not isinstance(key, Key):
        raise TypeError("it is neither an RSA nor an ECDSA key")
    return key


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: Key) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def certificate_pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def parse(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def new_authority(common_name: str, now: datetime, key: Key | None = None) -> Authority:
    key, name = key or new_key(), x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    draft = _draft(name, name, key, now, now + AUTHORITY_LIFETIME, signs=True)
    return Authority(draft.sign(key, hashes.SHA256()), key)


def may_sign(certificate: x509.Certificate) -> bool:
    extensions = {type(extension.value): extension.value for extension in certificate.extensions}
    constraints, usage = extensions.get(x509.BasicConstraints), extensions.get(x509.KeyUsage)
    return bool(constraints and constraints.ca and (usage is None or usage.key_cert_sign))


def issue(identity: Identity, authority: Authority, now: datetime, lifetime: timedelta) -> tuple[bytes, bytes]:
    """Gives a new certificate and its new key."""
    key, issuer = new_key(), authority.certificate
    draft = _draft(_subject(identity), issuer.subject, key, now, min(now + lifetime, issuer.not_valid_after_utc))
    draft = draft.add_extension(_usages(identity), critical=False)
    draft = draft.add_extension(x509.AuthorityKeyIdentifier(_key_identifier(authority), None, None), critical=False)
    if identity.names:
        draft = draft.add_extension(x509.SubjectAlternativeName(_names(identity)), critical=False)
    return certificate_pem(draft.sign(authority.key, hashes.SHA256())), key_pem(key)


def fits(pem: bytes, key: bytes, identity: Identity, authority: Authority, now: datetime) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        certificate.verify_directly_issued_by(authority.certificate)
        paired = certificate.public_key() == load_key(key).public_key()
    except (InvalidSignature, *UNREADABLE):
        return False
    extensions = {type(extension.value): extension.value for extension in certificate.extensions}
    could_last_longer = certificate.not_valid_after_utc < authority.certificate.not_valid_after_utc
    return (
        paired
        and certificate.subject == _subject(identity)
        and extensions.get(x509.ExtendedKeyUsage) == _usages(identity)
        and list(extensions.get(x509.SubjectAlternativeName, ())) == _names(identity)
        and certificate.not_valid_before_utc <= now
        and not (could_last_longer and near_expiry(certificate, now))
    )


def near_expiry(certificate: x509.Certificate, now: datetime) -> bool:
    end = certificate.not_valid_after_utc
    return end - now < min(RENEWAL_WINDOW, (end - certificate.not_valid_before_utc - BACKDATING) / 4)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: Key, now: datetime, end: datetime, signs: bool = False
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(True, False, False, False, False, signs, signs, False, False)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=signs, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_identifier(authority: Authority) -> bytes:
    stated = (e.value for e in authority.certificate.extensions if isinstance(e.value, x509.SubjectKeyIdentifier))
    return next(stated, x509.SubjectKeyIdentifier.from_public_key(authority.key.public_key())).digest


def _subject(identity: Identity) -> x509.Name:
    groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, identity.group)] if identity.group else []
    return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, identity.common_name)])


def _usages(identity: Identity) -> x509.ExtendedKeyUsage:
    usages = {ExtendedKeyUsageOID.SERVER_AUTH: bool(identity.names), ExtendedKeyUsageOID.CLIENT_AUTH: identity.client}
    return x509.ExtendedKeyUsage(usage for usage, wanted in usages.items() if wanted)


def _names(identity: Identity) -> list[x509.GeneralName]:
    def general(name: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(name))
        except ValueError:
            return x509.DNSName(name)

    return [general(name) for name in sorted(identity.names)]
