"""Several hosts on one machine, for tests and benchmarks. It needs root and iproute2.

    with Cluster(["a", "b"]) as cluster:
        argv = [*cluster.on("head"), "mpiexec", "-hosts", "a:2,b:2", "hostname"]
        subprocess.run(argv, env=os.environ | cluster.env)

Each host has its own network stack, name, /dev/shm and System V IPC. They share all other files and
their process ids. A bridge on "head" joins them, and no route leads anywhere else. Everything
goes with the process that made it, however that ends.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import remote_shell

HEAD = "head"

_UNSHARE = ["unshare", "--net", "--uts", "--mount", "--ipc"]
_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def why_not():
    """What keeps this machine from making a cluster, if anything."""
    if missing := [p for p in ("ip", "unshare", "nsenter") if not shutil.which(p, path=_PATH)]:
        return f"there is no {missing[0]}"
    refusal = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True).stderr
    return refusal.strip() or None


class Cluster:
    def __init__(self, hosts):
        self.addresses = {name: f"10.77.0.{n}" for n, name in enumerate([HEAD, *hosts], 1)}
        self._holders = {}
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
            names = {"localhost": "127.0.0.1"} | self.addresses
            (self.folder / "hosts").write_text("".join(f"{a} {n}\n" for n, a in names.items()))
            shell = [sys.executable, "-I", "-S", remote_shell.__file__, str(self.folder)]
            self.ssh = self.folder / "ssh"
            self.ssh.write_text(f'#!/bin/sh\nexec {shlex.join(shell)} "$@"\n')
            self.ssh.chmod(0o755)
            for name in self.addresses:
                self._holders[name] = stack.enter_context(self._boot(name))
            self._wire()
            self._stack = stack.pop_all()
        #: Makes MPICH and Open MPI 4 and 5 start their ranks through the stand-in for ssh.
        self.env = {
            "HYDRA_LAUNCHER": "ssh",
            "HYDRA_LAUNCHER_EXEC": str(self.ssh),
            "OMPI_MCA_plm_rsh_agent": str(self.ssh),
            "PRTE_MCA_plm_ssh_agent": str(self.ssh),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def on(self, host, cwd=None):
        """What precedes a command to run it on `host`, with the caller's environment."""
        enter = ["nsenter", f"--target={self._holders[host].pid}", "-n", "-u", "-m", "-i"]
        return [*enter, "env", f"--chdir={cwd or Path.cwd()}"]

    def processes(self, *hosts):
        """Their ids. By default, those of all hosts."""
        holders = [self._holders[host].pid for host in hosts or self._holders]
        return [pid for holder in holders for pid in remote_shell.residents(holder)]

    def shared_memory(self, host):
        return list(Path(f"/proc/{self._holders[host].pid}/root/dev/shm").iterdir())

    def sent_bytes(self, host):
        """Over its link, headers included."""
        table = Path(f"/proc/{self._holders[host].pid}/net/dev").read_text()
        return int(table.partition("eth0:")[2].split()[8])

    @contextmanager
    def cut(self, host):
        """Its packets are lost, and neither side is told."""
        self._ip(HEAD, f"link set to-{host} nomaster")
        try:
            yield
        finally:
            self._ip(HEAD, f"link set to-{host} master switch")
            for name in self.addresses:
                self._ip(name, "neigh flush all")

    @contextmanager
    def cable(self, name, *ends):
        """A second network, of two hosts, with interfaces of that name. Yields what cuts it."""
        one, other = ends
        self._ip(one, f"link add {name} type veth peer {name} netns {self._holders[other].pid}")
        try:
            for n, host in enumerate(ends, 1):
                up = f"link set {name} addrgenmode none up"
                self._ip(host, f"addr add 10.78.0.{n}/24 dev {name}", up)
            for host in ends:  # Which takes the kernel up to a second.
                state = Path(f"/proc/{self._holders[host].pid}/root/sys/class/net/{name}/operstate")
                while state.read_text() != "up\n":
                    time.sleep(0.05)
            yield lambda: self._ip(other, f"addr flush dev {name}")
        finally:
            self._ip(one, f"link delete {name}")

    @contextmanager
    def frozen(self, host):
        """Its kernel answers, and none of its processes does."""
        self._signal(host, signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(host, signal.SIGCONT)

    def _signal(self, host, number):
        for pid in self.processes(host):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _boot(self, name):
        script = """
            echo "$1" >/proc/sys/kernel/hostname
            mount -t tmpfs shm /dev/shm
            mount --bind "$2/hosts" /etc/hosts
            # UCX looks for interfaces in /sys, which still shows the machine's own.
            mkdir -p "$2/sys"
            mount -t sysfs sysfs "$2/sys"
            for part in class/net devices/virtual/net; do
                mount --bind "$2/sys/$part" "/sys/$part"
            done
            umount "$2/sys"
            exec "$2/ssh" --serve "$1"
            """
        return subprocess.Popen(
            [*_UNSHARE, "sh", "-ec", script, "boot", name, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def _wire(self):
        for name, holder in self._holders.items():
            if holder.stdout.readline() != b"ready\n":
                raise RuntimeError(f"the host {name} did not start")
        # The switch and its ports must not answer for the head, or a cut would take others with it.
        self._ip(HEAD, "link add switch type bridge", "link set switch addrgenmode none arp off up")
        for name, address in self.addresses.items():
            self._ip(
                HEAD,
                f"link add to-{name} type veth peer eth0 netns {self._holders[name].pid}",
                f"link set to-{name} addrgenmode none arp off master switch up",
            )
            self._ip(name, "link set lo up", "link set eth0 addrgenmode none")
            self._ip(name, f"addr add {address}/24 dev eth0", "link set eth0 up")

    def _ip(self, host, *commands):
        argv = [*self.on(host, "/"), shutil.which("ip", path=_PATH), "-batch", "-"]
        subprocess.run(argv, input="\n".join(commands), text=True, check=True)
