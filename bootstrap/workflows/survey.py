"""The first steps of every verb that connects: probe the hosts, and find which cluster they belong to."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member, Owner, Record
from bootstrap.components.catalog import API_SERVER, ETCD, QUESTIONS, apply_settings, placed
from bootstrap.components.membership import recognise
from bootstrap.components.model import unit_path
from bootstrap.config.hosts import Host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import WHOLE, Caution, Events, Step
from bootstrap.pki.vault import ROOTS, Vault
from bootstrap.preflight.run import check_reload
from bootstrap.preflight.storage_checks import check_unmounted
from bootstrap.remote.dial import Unreachable
from bootstrap.remote.facts import Facts, Questions, probe
from bootstrap.remote.fleet import Fleet, connect
from bootstrap.remote.operator import Operator
from bootstrap.rollout import lock
from bootstrap.rollout.drain import Drain, Losses
from bootstrap.rollout.etcd_alarms import check_alarms
from bootstrap.rollout.lock import Lock
from bootstrap.rollout.masters import Masters
from bootstrap.rollout.plan import data_gone, has_etcd_data
from bootstrap.workflows.record_recovery import create_damaged_record_error, rebuild_record


@dataclass(frozen=True)
class Run:
    """What every verb is given."""

    settings: Settings
    operator: Operator
    events: Events
    confirm: Callable[[str], None]
    """Asks a question, and raises unless the operator agrees."""


@dataclass(frozen=True)
class Survey:
    settings: Settings
    fleet: Fleet
    lock: Lock
    facts: Mapping[str, Facts]
    """By endpoint, for each host that answered."""

    @cached_property
    def owners(self) -> Mapping[str, Owner]:
        """Where the mark is damaged, the owner has no `roots`."""
        unreadable = Owner(self.record.cluster_id if self.record else "", {})
        return {
            endpoint: Owner.loads(facts.files.get(layout.OWNER, "")) or unreadable
            for endpoint, facts in self.facts.items()
            if layout.OWNER in facts.files or facts.installed
        }

    @property
    def root_checksums(self) -> list[Mapping[str, str]]:
        """Of each host with a readable mark."""
        return [owner.roots for owner in self.owners.values() if owner.roots]

    @cached_property
    def record(self) -> Record | None:
        """The newest copy; if all are damaged, one rebuilt from the running cluster."""
        records = (Record.loads(facts.files.get(layout.RECORD, "")) for facts in self.facts.values())
        if record := max(filter(None, records), key=lambda record: record.serial, default=None):
            return record
        for endpoint in self.damaged_records:
            if serves_api(self.facts[endpoint]):
                record = rebuild_record(self.settings, self.fleet.shells[endpoint], endpoint, self.facts)
                text = f"{endpoint}: {layout.RECORD} is damaged or missing, and was rebuilt from the running cluster"
                self.fleet.events(Caution(f"{text}; kbs up saves it"))
                return record
        return None

    @property
    def damaged_records(self) -> list[str]:
        """The provisioned masters that have etcd's data, but no readable record."""
        return [
            endpoint
            for endpoint, facts in self.facts.items()
            if has_etcd_data(facts) and layout.PROVEN in facts.present
            if not Record.loads(facts.files.get(layout.RECORD, ""))
        ]

    @cached_property
    def members(self) -> Mapping[str, Member]:
        """By the endpoint that the config has for each."""
        return recognise(self.settings, self.facts, self.record.members if self.record else ())

    @property
    def missed(self) -> Mapping[str, KbsError]:
        """Why each host that did not answer did not, by endpoint."""
        return self.fleet.unreachable | self.fleet.refused

    @property
    def established(self) -> bool:
        return any(layout.PROVEN in facts.present for facts in self.facts.values())

    def again(self, questions: Questions = QUESTIONS) -> Survey:
        return replace(self, facts=_probe_all(self.fleet, list(self.facts), apply_settings(questions, self.settings)))

    def drain(self, allowed: Losses) -> Drain:
        return Drain(self.masters(self.members), self.fleet.events, self.settings.timeout, allowed)

    def check_complete(self, doing: str) -> None:
        """Refuses unless every host of the cluster is in the config and has answered."""
        configured = {member.address for member in self.members.values()}
        errors = [error for endpoint, error in self.missed.items() if endpoint in self.members]
        errors += [
            KbsError("is in the cluster but not in the config", where=member.endpoint)
            for member in self.existing_record().members
            if member.address not in configured
        ]
        if errors:
            raise_all([*errors, KbsError(f"{doing} takes every host", fix="bring those back, or kbs remove them")])

    def check_healthy(self, doing: str) -> None:
        errors = [
            KbsError(f"{component.name} {complaint}", where=endpoint)
            for endpoint, member in self.members.items()
            if endpoint in self.facts
            for component in placed(self.settings, len(self.existing_record().masters), member.master)
            if (complaint := component.complaint(self.facts[endpoint].units))
        ]
        if errors:
            raise_all(
                [
                    *errors,
                    KbsError(
                        f"{doing} begins only on a healthy cluster",
                        fix="mend it with kbs up, on the cluster's present version",
                    ),
                ]
            )
        check_alarms(self.masters(self.members), self.settings)

    def check_firewalls(self, endpoints: Iterable[str]) -> None:
        """Refuses if a reload of firewalld on one of these hosts would lose rules."""
        guarded = [endpoint for endpoint in endpoints if self.facts[endpoint].firewalld_runs]
        raise_all(check_reload(self.settings, guarded, self.fleet))

    def existing_record(self) -> Record:
        if self.record is None:
            raise_all([e for h in self.settings.masters if (e := self.missed.get(h.endpoint))])
            if self.damaged_records:
                raise create_damaged_record_error(self.damaged_records)
            raise data_gone() if self.established else KbsError("there is no cluster on these masters", fix="kbs up")
        return self.record

    def masters(self, members: Mapping[str, Member]) -> Masters:
        """Those with a healthy API server come first."""
        endpoints = [endpoint for endpoint, member in members.items() if member.master and endpoint in self.facts]
        endpoints.sort(key=lambda endpoint: not serves_api(self.facts[endpoint]))
        return Masters({members[endpoint].etcd_name: self.fleet.shells[endpoint] for endpoint in endpoints})

    def check_ownership(self, stored: Vault) -> None:
        """Refuses hosts that were set up with other keys than those in CERT_DIR, or for another cluster."""
        folder, errors = self.settings.cert_dir, []
        if self.owners and (missing := [name for name in ROOTS if name not in stored.files]):
            what = "is missing" if len(missing) == len(ROOTS) else f"lacks {', '.join(missing)}"
            raise KbsError(
                f"these hosts belong to a cluster, but CERT_DIR ({folder}) {what}; nothing was changed",
                fix=f"point CERT_DIR at the cluster's directory; {self._get_key_recovery_advice()}",
            )
        for endpoint, owner in self.owners.items():
            where = self.fleet.shells[endpoint].label
            if differing := _find_differing_root(stored, owner, self.facts[endpoint]):
                what = f"belongs to another CA than the one in CERT_DIR: {folder / differing} differs from the host's"
                fix = f"check MASTERS, NODES and CERT_DIR; {self._get_key_recovery_advice()}"
                errors.append(KbsError(f"{what}; nothing was changed", where=where, fix=fix))
        raise_all(errors)

    def _get_key_recovery_advice(self) -> str:
        if any(host.endpoint in self.owners or host.endpoint in self.missed for host in self.settings.masters):
            return "to fetch the cluster's keys, move CERT_DIR away if it exists, and run kbs certs pull"
        return "no master has the keys, so kbs restore FILE brings back a backup, and kbs down cleans the hosts"

    def check_one_cluster(self) -> None:
        proven = {e: owner for e, owner in self.owners.items() if layout.PROVEN in self.facts[e].present}
        raise_all(
            [
                KbsError(
                    "belongs to another cluster", where=endpoint, fix="take it out of the config, or clean it first"
                )
                for endpoint, owner in proven.items()
                if self.record and owner.cluster_id != self.record.cluster_id
            ]
        )

    def check_no_stray_etcd(self, masters: Collection[str]) -> None:
        """A former master that started its etcd again could serve a second copy of the cluster."""
        what = "has etcd data from a time when it was a master; nothing was changed"
        raise_all(
            [
                KbsError(what, where=endpoint, fix=f"take it out of the config, kbs remove {endpoint}, and put it back")
                for endpoint, facts in self.facts.items()
                if endpoint not in masters and has_etcd_data(facts) and unit_path(ETCD.name) in facts.installed
            ]
        )


def _find_differing_root(stored: Vault, owner: Owner, facts: Facts) -> str | None:
    """Name a file in CERT_DIR that is not the one that the host was set up with."""
    if not owner.roots:
        # The mark is damaged, so the installed CA must tell.
        installed = facts.digests.get(f"{layout.CERTS}/ca.crt")
        trusted = (hashlib.sha256(vault.shared["ca.crt"]).hexdigest() for vault in stored.get_rotation_stages())
        return None if installed is None or installed in trusted else "ca.crt"
    if stored.owns(owner.roots):
        return None
    ours = stored.root_checksums
    return next(name for name in {**ours, **owner.roots} if owner.roots.get(name) != ours.get(name))


def reach(settings: Settings, scope: Collection[Host] | None) -> Sequence[Host]:
    """The masters are always among them: they hold the lock and the record."""
    wanted = {*settings.masters, *(settings.hosts if scope is None else scope)}
    return [host for host in settings.hosts if host in wanted]


def serves_api(facts: Facts) -> bool:
    """/readyz may pass with etcd down, and each request then waits for its deadline."""
    return not (API_SERVER.complaint(facts.units) or ETCD.complaint(facts.units))


@contextmanager
def survey(
    run: Run, hosts: Sequence[Host], *, lock_for: str = "", questions: Questions = QUESTIONS
) -> Iterator[Survey]:
    """`lock_for` names the verb, if it changes hosts."""
    run.events(Step(WHOLE, f"connecting to {len(hosts)} host{'s' * (len(hosts) > 1)}"))
    with connect(run.settings, run.operator, run.events, hosts) as fleet:
        held = lock.take(fleet, run.settings, lock_for) if lock_for else Lock(())
        run.events(Step(WHOLE, "probing"))
        endpoints = [host.endpoint for host in hosts if host.endpoint in fleet.shells]
        yield Survey(run.settings, fleet, held, _probe_all(fleet, endpoints, apply_settings(questions, run.settings)))


def check_mounts(facts: Facts, label: str) -> None:
    """A host with an absent disk counts as unreachable: what lies beneath a mount point says nothing of its data."""
    for what, fix in check_unmounted(facts):
        raise Unreachable(what, where=label, fix=fix)


def _probe_all(fleet: Fleet, endpoints: Sequence[str], questions: Questions) -> dict[str, Facts]:
    def probe_host(endpoint: str) -> Facts:
        facts = probe(fleet.shells[endpoint], questions)
        check_mounts(facts, fleet.shells[endpoint].label)
        return facts

    answers = fleet.attempt_each(probe_host, endpoints)
    facts, errors = {}, []
    for endpoint, answer in zip(endpoints, answers, strict=True):
        if isinstance(answer, Facts):
            facts[endpoint] = answer
        elif isinstance(answer, Unreachable):
            fleet.unreachable[endpoint] = answer
        else:
            errors.append(answer)
    raise_all(errors)
    return facts
