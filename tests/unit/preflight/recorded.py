"""The probe's answer from a blank lab host, with sections replaced by what a lab host cannot be.

Only lab-host.txt is a recording. The replacements are written from what is documented of each system.
"""

from dataclasses import fields
from pathlib import Path

from bootstrap.preflight.subject import Subject
from bootstrap.remote.facts import Facts, parse
from bootstrap.remote.units import sections

RECORDING = sections(Path(__file__).with_name("lab-host.txt").read_text())
RECORDED_AT = int(RECORDING["clock"][0])
CGROUP_V2, SELINUX = "/sys/fs/cgroup/cgroup.controllers", "/sys/fs/selinux/enforce"


def system(name, kernel, systemd, **more):
    uname = f"host {kernel} x86_64"
    return {"os": f'PRETTY_NAME="{name}"', "uname": uname, "systemd": f"systemd {systemd}", **more}


def enterprise(name, release, kernel, systemd):
    """A minimal install."""
    present = f"{SELINUX}\n{CGROUP_V2}" if release > 8 else SELINUX
    described = system(name, kernel, systemd, tools="dnf\nfirewall-cmd\nnmcli", present=present, firewalld="active")
    return described | {"os": f'{described["os"]}\nPLATFORM_ID="platform:el{release}"'}


EL8 = enterprise("Rocky Linux 8.10", 8, "4.18.0-553.el8_10.x86_64", 239)
EL9 = enterprise("CentOS Stream 9", 9, "5.14.0-503.el9.x86_64", 252)
EL10 = enterprise("CentOS Stream 10", 10, "6.12.0-55.el10.x86_64", 257)
UBUNTU = system("Ubuntu 24.04 LTS", "6.8.0-45-generic", 255, tools="apt-get", present=CGROUP_V2)


def probed(replaced):
    answer = {name: "\n".join(lines) for name, lines in RECORDING.items()} | replaced
    text = "".join(f"== {name}\n{lines}\n" for name, lines in answer.items())
    return parse(text, "10.77.0.11", (RECORDED_AT, RECORDED_AT + 1))


def for_builder(replaced):
    """The same, less the name and addresses that the builder gives each host."""
    facts, own = probed(replaced), ("hostname", "addresses", "ssh_address", "dialed")
    return {field.name: getattr(facts, field.name) for field in fields(Facts) if field.name not in own}


def subjects(built):
    members, version = built.cluster.record.members, built.cluster.versions.kubernetes
    sites = (desired.site for desired in built.hosts.values())
    return [Subject(site.settings, site.member, site.facts, site.components, members, version) for site in sites]
