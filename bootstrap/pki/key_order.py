"""Determines which of several copies of one cluster's keys is the newest. They differ by CA rotations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from bootstrap.pki import certificates
from bootstrap.pki.certificates import AUTHORITY_LIFETIME, BACKDATING
from bootstrap.pki.vault import ROTATION, STEPS, Vault

type Generation = frozenset[x509.Certificate]
"""The three CAs, which a rotation replaces together."""


class KeyLocation(StrEnum):
    CERT_DIR = "cert-dir"
    HOSTS = "hosts"
    BACKUP = "backup"


@dataclass(frozen=True)
class KeyCopy:
    location: KeyLocation
    vault: Vault
    """The root keys, and any certificates that were issued with them."""
    saved_at: datetime | None = None
    is_deployed: bool = False
    """Whether a host is marked with these keys."""

    @cached_property
    def generation(self) -> Generation:
        """During a rotation, the new CAs."""
        return _get_generation(self.vault.after_rotation() if self.vault.step else self.vault)

    @cached_property
    def previous_generation(self) -> Generation | None:
        """During a rotation, the old CAs."""
        return _get_generation(Vault({**self.vault.files, ROTATION: b""})) if self.vault.step else None

    @property
    def state(self) -> tuple[Generation, int]:
        """The second item increases as the rotation to `generation` advances."""
        return self.generation, (*STEPS, "").index(self.vault.step)

    @cached_property
    def usage_times(self) -> list[datetime]:
        """Times at which `generation` is known to have been in use."""
        found = [*certificates.parse(pem) for name, pem in self.vault.files.items() if name.endswith(".crt")]
        issued = [
            each for each in found if not certificates.may_sign(each) and _is_issued_by_any(each, self.generation)
        ]
        times = [each.not_valid_before_utc + BACKDATING for each in issued]
        return [*times, self.saved_at] if self.saved_at else times


def select_newest(copies: Sequence[KeyCopy]) -> KeyCopy | None:
    """Returns the first of the newest copies, or None if their order cannot be proven."""
    groups = [[other for other in copies if other.state == copy.state] for copy in copies]
    for copy, group in zip(copies, groups, strict=True):
        if all(other[0].state == copy.state or _is_newer(group, other) for other in groups):
            return copy
    return None


def _is_newer(first: Sequence[KeyCopy], second: Sequence[KeyCopy]) -> bool:
    """Each argument is a group of copies with the same state."""
    if first[0].generation == second[0].generation:
        return first[0].state[1] > second[0].state[1]
    for is_successor in (_is_rotation_target, _was_introduced_later):
        if (result := is_successor(first, second)) != is_successor(second, first):
            return result
    # Later use alone is no proof, as old keys may have been restored. It suffices to keep what the hosts trust.
    first_times, second_times = _get_usage_times(first), _get_usage_times(second)
    is_used_later = bool(first_times and second_times) and max(first_times) > max(second_times)
    return is_used_later and any(copy.is_deployed for copy in first)


def _is_rotation_target(first: Sequence[KeyCopy], second: Sequence[KeyCopy]) -> bool:
    staged = {*certificates.parse(copy.vault.files.get("ca.next.crt", b"")) for copy in second if not copy.vault.step}
    return first[0].previous_generation == second[0].generation or bool(
        staged & (first[0].generation - second[0].generation)
    )


def _was_introduced_later(first: Sequence[KeyCopy], second: Sequence[KeyCopy]) -> bool:
    """The notBefore of a user's CA is only a lower bound of the time at which the cluster began to use it."""
    earliest = _get_creation_time(first[0].generation) or max(ca.not_valid_before_utc for ca in first[0].generation)
    latest = _get_creation_time(second[0].generation) or min(_get_usage_times(second), default=None)
    return latest is not None and earliest > latest


def _get_creation_time(generation: Generation) -> datetime | None:
    """kbs generates a CA when it introduces it, with a distinctive validity period. None if the user supplied all."""
    validity = AUTHORITY_LIFETIME + BACKDATING
    generated = (ca for ca in generation if ca.not_valid_after_utc - ca.not_valid_before_utc == validity)
    return max((ca.not_valid_before_utc + BACKDATING for ca in generated), default=None)


def _get_usage_times(group: Sequence[KeyCopy]) -> list[datetime]:
    return [*copy.usage_times for copy in group]


def _get_generation(vault: Vault) -> Generation:
    return frozenset(signer.certificate for signer in vault.signers.values())


def _is_issued_by_any(certificate: x509.Certificate, generation: Generation) -> bool:
    for ca in generation:
        with suppress(InvalidSignature, *certificates.UNREADABLE):
            certificate.verify_directly_issued_by(ca)
            return True
    return False
