"""A lab as a user drives it: through config.env, kbs and kubectl."""

import json
import os
import shlex
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

from bootstrap.lab.images import BUSYBOX
from bootstrap.lab.lab import Lab

KBS = str(Path(sysconfig.get_path("scripts"), "kbs"))
PROJECT = Path(__file__).parents[2]
UNITS = "etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy flanneld"
UNITS += " kbs-protection kbs-host kbs-network kbs-images kbs-api-proxy"


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"not so after {seconds} s"
        time.sleep(0.3)
    return result


class Rig:
    def __init__(self):
        self.lab = Lab("test")
        self.count = 0

    def start(self, masters, nodes, spare=0, **settings):
        self.lab.down()
        self.lab.up(masters, nodes, lambda event: None, spare=spare)
        self.count = masters + nodes + spare
        # Shared by all tests, so that binaries are hashed and compressed once.
        self.environment = {"XDG_CACHE_HOME": str(self.lab.release.parent / "test-cache")}
        self.configure(**{"PROCESS_CHECK_TIMEOUT": "90", **settings})
        return self

    def stop(self):
        self.lab.down()

    def configure(self, **settings):
        """None takes a setting out."""
        lines = self.lab.config.read_text().splitlines()
        lines = [line for line in lines if line.removeprefix("export ").partition("=")[0] not in settings]
        lines += [f"export {name}={shlex.quote(str(value))}" for name, value in settings.items() if value is not None]
        self.lab.config.write_text("\n".join(lines) + "\n")

    @contextmanager
    def configured(self, **settings):
        before = self.lab.config.read_text()
        self.configure(**settings)
        try:
            yield
        finally:
            self.lab.config.write_text(before)

    def hosts(self, *indices):
        return " ".join(f"centos@{self.lab.address(index)}" for index in indices)

    def file(self, name, text):
        path = self.lab.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def spawn(self, *command, env=None, **options):
        argv, environment = self.lab.operator([str(word) for word in command])
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(argv, env={**environment, **self.environment, **(env or {})}, text=True, **options)

    def run(self, *command, status=0, feed="", env=None, quiet=False):
        """Gives what the command printed; with `quiet`, on stdout alone. A `status` of None takes any."""
        stderr = subprocess.PIPE if quiet else subprocess.STDOUT
        with self.spawn(*command, env=env, stdin=subprocess.PIPE, stderr=stderr) as process:
            try:
                output, errors = process.communicate(feed, timeout=600)
            finally:
                process.kill()
        assert "Traceback" not in output + (errors or ""), output + (errors or "")
        assert status in (None, process.returncode), f"{command} exited {process.returncode}:\n{output}{errors or ''}"
        return output

    def kbs(self, *words, **options):
        output = self.run(KBS, *words, **options)
        print(f"$ kbs {shlex.join(map(str, words))}\n{output}")
        return output

    def kubectl(self, *words, **options):
        return self.run("kubectl", "--request-timeout=20s", *words, **options)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json", quiet=True))

    def apply(self, *items):
        self.kubectl(
            "apply", "--validate=false", "-f-", feed=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )

    def sh(self, index, script, feed=None):
        done = subprocess.run(
            self.lab.console(index, ["bash", "-ec", script]),
            input=feed or "",
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def halt(self, index, unit):
        """A plain stop would use up its deadline where the unit has lost what it depends on."""
        self.sh(index, f"systemctl stop --no-block {unit}; systemctl kill -s KILL {unit} || :; systemctl stop {unit}")

    def etcdctl(self, index, command):
        keys = "--cacert etcd-ca.crt --cert etcdctl.crt --key etcdctl.key"
        return self.sh(index, f"cd /srv/kubernetes; /opt/kubernetes/bin/etcdctl {keys} {command}")

    def etcd_members(self, index):
        """Names by address. None may be left a learner."""
        members = json.loads(self.etcdctl(index, "member list -wjson"))["members"]
        assert not any(member.get("isLearner") for member in members)
        return {member["peerURLs"][0].split("/")[2].partition(":")[0]: member["name"] for member in members}

    def writer(self, index):
        """Writes through the host's local proxy."""
        binding = ("rolebinding", "writer", "--clusterrole=edit", "--serviceaccount=default:default")
        self.kubectl("create", *binding, status=None)
        return self.client(index, "write", "https://127.0.0.1:7443", self.kubectl("create", "token", "default").strip())

    def starts(self, indices=None):
        """Differs after any restart."""
        return {
            (index, unit): line
            for index in indices or range(self.count)
            for unit, line in zip(
                UNITS.split(), self.sh(index, f"systemctl show -p InvocationID {UNITS}").split(), strict=True
            )
        }

    def restarted(self, before):
        after = self.starts({index for index, _ in before})
        return {key for key in before if before[key] != after[key]}

    def files(self, indices=None):
        """Differs after any write to a place that kbs writes to."""
        places = "/opt /srv /etc/systemd/system /etc/cni /etc/sysctl.d /var/lib/kbs"
        listing = (
            f"find {places} -path '/opt/.kbs-stage*' -prune -o ! -type d -printf '%p %i %C@\\n' 2>/dev/null | sort"
        )
        on_hosts = [self.sh(index, listing) for index in indices or range(self.count)]
        return on_hosts, {path: path.stat().st_ctime_ns for path in self.lab.cert_dir.rglob("*") if path.is_file()}

    @contextmanager
    def nothing_changes(self, indices=None):
        files, starts = self.files(indices), self.starts(indices)
        yield
        assert self.restarted(starts) == set()
        assert self.files(indices) == files

    def key_lines(self):
        """Of each key, a line that gives it away."""
        return [max(path.read_text().splitlines(), key=len) for path in self.lab.cert_dir.rglob("*.key")]

    def ready_nodes(self):
        nodes = self.get("nodes")["items"]
        ready = {"type": "Ready", "status": "True"}.items()
        return {
            n["metadata"]["name"] for n in nodes if any(ready <= c.items() for c in n["status"].get("conditions", []))
        }

    def pod(self, name, index, script="exec /bin/busybox sleep 1d", **container):
        self.apply({"apiVersion": "v1", "kind": "Pod", **busybox(name, script, self.lab.host_name(index), **container)})
        self.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=90s")

    def fetch(self, pod, url):
        return self.kubectl(
            "exec", pod, "--", "/bin/busybox", "timeout", "3", "/bin/busybox", "wget", "-qO-", url, status=None
        )

    def check_pods_talk(self, server, client):
        self.pod("page", server, WEB_SERVER)
        self.pod("client", client)
        self.apply(service("page"))
        eventually(lambda: self.fetch("client", "http://page").strip() == "hello")
        assert "serving" in self.kubectl("logs", "page")

    def add_workload(self):
        """A Secret and a two-replica Service, which must come through whatever a test does."""
        template = busybox("web", WEB_SERVER, readinessProbe={"tcpSocket": {"port": 80}, "periodSeconds": 1})
        template["spec"]["terminationGracePeriodSeconds"] = 3
        self.apply(deployment(template, replicas=2), service("web"))
        self.kubectl("create", "secret", "generic", "treasure", "--from-literal=word=swordfish")
        self.check_workload()

    def check_workload(self):
        assert self.get("secret", "treasure")["data"] == {"word": "c3dvcmRmaXNo"}
        page = ("get", "--raw", "/api/v1/namespaces/default/services/web:80/proxy/")
        eventually(lambda: self.get("deployment", "web")["status"].get("readyReplicas") == 2)
        eventually(lambda: self.kubectl(*page, status=None).strip() == "hello")

    def binaries(self, folder=None, **replaced):
        """A BINARIES_DIR of links, with some of them replaced or, for None, left out."""
        target = self.lab.home / f"binaries-{os.urandom(3).hex()}"
        target.mkdir()
        for name, path in ({path.name: path for path in (folder or self.lab.release).iterdir()} | replaced).items():
            if path:
                (target / name).symlink_to(path)
        return target

    @contextmanager
    def client(self, index, *arguments):
        """Runs tests/lab/client.py on a host. Yields a list that, afterwards, has each request's time and result."""
        results = []
        argv = self.lab.console(index, ["python3", "-c", Path(__file__).with_name("client.py").read_text(), *arguments])
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            yield results
            results += json.loads(process.communicate(timeout=60)[0])
        assert len(results) > 10


WEB_SERVER = "echo hello >/dev/shm/index.html; echo serving; exec /bin/busybox httpd -f -h /dev/shm"


def busybox(name, script, node=None, **container):
    container = {"name": "main", "image": BUSYBOX, "args": ["sh", "-c", script], **container}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1, "nodeName": node}
    return {"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def python_pod(name, program, folders=None, **container):
    """No image has Python, so the pod borrows its host's. `folders` maps more paths in the pod to the host's."""
    borrowed = {"/usr": "/usr", "/lib": "/usr/lib", "/lib64": "/usr/lib64", **(folders or {})}
    mounts = [{"name": path[1:], "mountPath": path} for path in borrowed]
    template = busybox(name, "", command=["/usr/bin/python3", "-c", program], volumeMounts=mounts, **container)
    template["spec"]["volumes"] = [
        {"name": path[1:], "hostPath": {"path": source}} for path, source in borrowed.items()
    ]
    return template


def deployment(template, replicas=1):
    spec = {"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": template["metadata"]["name"]},
        "spec": spec,
    }


def service(name, port=80, **spec):
    spec = {"selector": {"app": name}, "ports": [{"port": port}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def failed(results):
    return [result for result in results if result[1] != "ok"]


@contextmanager
def cluster(masters, nodes, **options):
    rig = Rig()
    try:
        rig.start(masters, nodes, **options).kbs("up")
        yield rig
    finally:
        rig.stop()
