"""What stands around real hosts: other networks, servers, strict settings and an operator at a terminal."""

import json
import os
import pty
import re
import select
import shlex
import signal
import sys
import time
from contextlib import contextmanager

from tests.lab.rig import KBS, PROJECT, Rig, eventually

GATEWAY = "10.77.0.1"


@contextmanager
def blank_hosts(masters, nodes, **options):
    rig = Rig()
    try:
        yield rig.start(masters, nodes, **options)
    finally:
        rig.stop()


def add_link(rig, index, address, bridge="br1"):
    """Gives a host an eth1 on another network. The operator's end of that is `bridge`."""
    rig.run("ip", "link", "add", bridge, "up", "type", "bridge", status=None)
    peer = ("peer", "name", "eth1", "netns", rig.lab.root(index).parent.name)
    rig.run("ip", "link", "add", f"{bridge}-{index}", "up", "master", bridge, "type", "veth", *peer)
    rig.sh(index, f"ip address add {address} dev eth1; ip link set eth1 up")


def set_sshd(rig, index, *lines):
    """Replaces the lines that were set before."""
    main = "$(systemctl show -P MainPID ssh)"
    # A restart returns once sshd listens, which a reload does not.
    restart = f"systemctl reset-failed ssh; systemctl restart ssh; [[ {main} != 0 ]]"
    rig.sh(index, f"cat >/etc/ssh/sshd_config.d/test.conf; {restart}", feed="".join(f"{line}\n" for line in lines))


def sshd_log(rig, index):
    """Since `set_sshd`."""
    since = "$(systemctl show -P ExecMainStartTimestamp --timestamp=us ssh)"
    return rig.sh(index, f'journalctl --sync; journalctl -q -o cat -t sshd --since "{since}"')


def set_password(rig, index, password):
    rig.sh(index, "chpasswd", feed=f"centos:{password}\n")


def at_terminal(rig, *words, answers):
    """Runs kbs, and answers each prompt once, in order. Gives all that the terminal showed."""
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    shown, pending = "", list(answers.items())
    with rig.spawn(KBS, *words, **terminal) as process:
        try:
            while process.poll() is None or select.select([ours], [], [], 0)[0]:
                if select.select([ours], [], [], 0.1)[0]:
                    shown += os.read(ours, 65536).decode(errors="replace")
                if pending and pending[0][0] in shown:
                    os.write(ours, f"{pending.pop(0)[1]}\n".encode())
                # Nobody would answer.
                assert all(shown.count(prompt) < 2 for prompt in answers), shown[-2000:]
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert (process.returncode, pending) == (0, []), shown[-2000:]
    return shown


@contextmanager
def serving(rig, module, *arguments):
    """Runs one of the tests' servers on the operator's side. Yields its URL."""
    with rig.spawn(sys.executable, "-m", f"tests.{module}", *arguments, cwd=PROJECT) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http"), url + server.stdout.read()
            yield url
        finally:
            server.terminate()


@contextmanager
def proxy(rig, program):
    """Runs tinyproxy where both the operator and the hosts reach it. Yields its URL and its log."""
    log = rig.file("proxy.log", "")
    config = rig.file("proxy.conf", f'Listen {GATEWAY}\nPort 3128\nLogLevel Connect\nLogFile "{log}"\n')
    with rig.spawn(program, "-d", "-c", config) as server:
        try:
            eventually(lambda: ":3128" in rig.run("ss", "-Hltn"))
            yield f"http://{GATEWAY}:3128", log
        finally:
            server.kill()


def connects(rig, index, address, port):
    """From a host; with None, from the operator's side."""
    attempt = f"timeout 3 bash -c {shlex.quote(f': <>/dev/tcp/{address}/{port}')} 2>/dev/null && echo yes || :"
    return (rig.run("bash", "-c", attempt) if index is None else rig.sh(index, attempt)).strip() == "yes"


def mirror_of(rig, release):
    """The arguments for `serving` a file mirror of this release, and the settings that download from it."""
    programs = {"K8S": "kubelet", "ETCD": "etcd", "CONTAINERD": "containerd"}
    said = {prefix: rig.run(release / program, "--version") for prefix, program in programs.items()}
    versions = {f"{prefix}_VERSION": re.search(r"\d+\.\d+\.\d+", text)[0] for prefix, text in said.items()}
    options = map("--{}={}".format, ("kubernetes", "etcd", "containerd"), versions.values(), strict=True)
    source = rig.lab.home / "source.toml"
    return ("upstream_server", release, source, *options), {"BINARIES_DIR": None, "DOWNLOAD_SOURCE": source, **versions}


def newest_release(rig):
    """kbs downloads containerd 2 by default, so that is what counts most."""
    return rig.lab.new_runtime_release if rig.lab.new_runtime_release.exists() else rig.lab.release


def pod_address(rig, name):
    return rig.get("pod", name)["status"]["podIP"]


def change_address(rig, index, old_address, new_address):
    rig.sh(index, f"ip address del {old_address}/24 dev eth0; ip address add {new_address}/24 dev eth0")
    rig.sh(index, f"ip route replace default via {GATEWAY}")


def read_record(rig, index=0):
    return json.loads(rig.sh(index, "cat /var/lib/kbs/record.json"))


def interrupt_kbs(rig, text, *words, signal_number=signal.SIGKILL, delay=0):
    """Run kbs, and send it the signal `delay` seconds after it prints `text`."""
    with rig.spawn(KBS, *words) as process:
        assert any(text in line for line in process.stdout)
        time.sleep(delay)
        assert process.poll() is None
        process.send_signal(signal_number)
        process.stdout.read()
    assert process.returncode != 0
