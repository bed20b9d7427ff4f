"""What the cluster should be: its members, software and settings, once every host has passed preflight."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from bootstrap.cluster.record import Member, Record, Software
from bootstrap.components import admission, membership
from bootstrap.components.catalog import binaries_of, placed
from bootstrap.components.desired import check_extra_args
from bootstrap.components.kubelet_config import read_kubelet_overrides
from bootstrap.components.model import Cluster
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import WHOLE, Step
from bootstrap.preflight.run import check_cluster, check_hosts
from bootstrap.preflight.subject import Subject
from bootstrap.preflight.trial import libraries
from bootstrap.release.blobs import Blob
from bootstrap.release.contents import Contents
from bootstrap.release.registries import read_authorities, read_credentials
from bootstrap.workflows import software, supply
from bootstrap.workflows.supply import Supply
from bootstrap.workflows.survey import Survey


def describe(
    survey: Survey, recorded: Record | None, chosen: Collection[str], admit: bool, upgrade: bool
) -> tuple[Cluster, dict[str, Blob]]:
    """Gives the large files too, by checksum. `chosen` are the endpoints to be changed."""
    settings = survey.settings
    check_extra_args(settings)
    ca_file, auth_file = settings.registry_ca_file, settings.registry_auth_file
    registry_ca = read_authorities(ca_file) if ca_file else ""
    credentials = read_credentials(auth_file) if auth_file else {}
    if recorded:
        membership.check_fixed(settings, recorded)
    existing, retired = (recorded.members, recorded.retired) if recorded else ((), ())
    members, errors = membership.members(settings, survey.facts, existing, admit, retired)

    # Until a rollout has passed there is nothing to upgrade, and wrong binaries can simply be replaced.
    running = recorded.software if recorded and (survey.established or upgrade) else None
    survey.fleet.events(Step(WHOLE, "checking the hosts"))
    subjects = _subjects(survey, members, running)
    local = _pass_preflight(survey, subjects, chosen, errors)
    placement = {subject.member.endpoint: binaries_of(subject.components) for subject in subjects}
    wanted, binaries = software.choose(survey, placement, local, running, upgrade)
    # Some checks can be sure only now that the binaries and their version are known.
    if wanted != running or (not local and any(binaries.values())):
        changing = [subject for subject in subjects if subject.member.endpoint in chosen]
        known = [replace(s, kubernetes=wanted.versions.kubernetes) for s in _with_binaries(changing, binaries, chosen)]
        untried = [] if local else [libraries]
        raise_all(check_hosts(settings, known) + check_cluster(settings, known, survey.fleet, untried))

    plugins = admission.resolve(settings, wanted.plugins, wanted.versions.kubernetes)
    kubelet_overrides = read_kubelet_overrides(settings, wanted.versions.kubernetes)
    if recorded is None:
        record = Record(secrets.token_hex(4), members, membership.fixed_settings(settings), wanted)
    else:
        subnets = {member.pod_subnet for member in members}
        retired = tuple(member for member in retired if member.pod_subnet not in subnets)
        record = replace(recorded, members=members, software=wanted, retired=retired)
    archives, images = local.archives if local else {}, supply.image_names(settings, wanted.images)
    cluster = Cluster(settings, record, images, plugins, archives, registry_ca, credentials, kubelet_overrides)
    return cluster, {blob.sha256: blob for blob in Contents(None, None, binaries, archives).blobs()}


def _subjects(survey: Survey, members: tuple[Member, ...], running: Software | None) -> list[Subject]:
    settings, masters = survey.settings, sum(member.master for member in members)
    # What local binaries are is not known until one has run.
    local = settings.binaries_dir or settings.bundle
    version = "" if local else software.wanted_versions(settings, running).kubernetes
    return [
        Subject(settings, member, facts, placed(settings, masters, member.master), members, version)
        for member in members
        if (facts := survey.facts.get(member.endpoint))
    ]


def _pass_preflight(
    survey: Survey, subjects: Sequence[Subject], chosen: Collection[str], earlier: Sequence[KbsError]
) -> Contents | None:
    """Reports every problem at once, and before any download."""
    errors, local, needs = [*survey.fleet.refused.values(), *earlier], None, defaultdict[str, set[str]](set)
    for subject in subjects:
        needs[subject.facts.arch].update(binaries_of(subject.components))
    try:
        local = supply.at_hand(survey.settings, needs, survey.fleet.events)
    except KbsError as error:
        errors.append(error)
    supplied = _with_binaries(subjects, local.binaries if local else {}, chosen)
    errors += check_hosts(survey.settings, [subject for subject in supplied if subject.member.endpoint in chosen])
    errors += check_cluster(survey.settings, supplied, survey.fleet)
    if errors:
        raise_all([*survey.fleet.unreachable.values(), *errors])
    return local


def _with_binaries(subjects: Sequence[Subject], binaries: Supply, chosen: Collection[str]) -> list[Subject]:
    return [replace(s, binaries=binaries.get(s.facts.arch, {})) if s.member.endpoint in chosen else s for s in subjects]
