"""A real kube-apiserver with its etcd, on loopback. Nothing runs pods."""

import json
import secrets
import ssl
import subprocess
from contextlib import contextmanager

import httpx

from devtools.broker import free_port
from tests.support.programs import need
from tests.support.topics import wait_for


@contextmanager
def _running(command, log_path):
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, env={}) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def api_server(folder):
    """Yields an HTTP client of it. Helm's way in is `folder/kubeconfig`."""
    etcd, peer, address = (f"127.0.0.1:{free_port()}" for _ in range(3))
    key, certificate, token = folder / "key.pem", folder / "certificate.pem", secrets.token_hex()
    subprocess.run(
        [
            need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
            "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate,
        ],
        check=True, capture_output=True,
    )  # fmt: skip
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://{address}", "certificate-authority": str(certificate)}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    store = [
        need("etcd"), f"--data-dir={folder / 'etcd'}", "--heartbeat-interval=20", "--election-timeout=200",
        f"--listen-client-urls=http://{etcd}", f"--advertise-client-urls=http://{etcd}",
        f"--listen-peer-urls=http://{peer}", f"--initial-advertise-peer-urls=http://{peer}",
        f"--initial-cluster=default=http://{peer}",
    ]  # fmt: skip
    server = [
        need("kube-apiserver"), f"--etcd-servers=http://{etcd}", "--bind-address=127.0.0.1",
        f"--secure-port={address.split(':')[1]}", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
        f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", f"--token-auth-file={folder / 'tokens.csv'}",
        f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
        f"--service-account-issuer=https://{address}", "--service-cluster-ip-range=10.0.0.0/24",
        "--authorization-mode=RBAC",
    ]  # fmt: skip
    with (
        _running(store, folder / "etcd.log"),
        _running(server, folder / "server.log") as process,
        httpx.Client(
            base_url=f"https://{address}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
            timeout=120,
        ) as client,
    ):

        def ready():
            assert process.poll() is None, (folder / "server.log").read_text()[-3000:]
            try:
                return client.get("/readyz").is_success
            except httpx.TransportError:
                return False

        wait_for(ready, 240, "kube-apiserver")
        yield client
