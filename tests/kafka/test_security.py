"""TLS, SASL and ACLs against a real broker that demands them."""

import base64
import http.server
import json
import os
import re
import subprocess
import threading
import time
import uuid
from collections import Counter

import pytest
from confluent_kafka import admin
from kafka.net.sasl import get_sasl_mechanism
from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka import access_problems
from clipmill.kafka.client import connection
from clipmill.kafka.client.security import security_options
from clipmill.settings.kafka import KafkaSettings
from devtools.broker import Broker
from tests.support.programs import need
from tests.support.topics import Topics, wait_for
from tests.support.workers import Workers

PASSWORD = "correct horse=,"
MODULES = "org.apache.kafka.common.security"


def certificate(folder, name):
    key, pem = folder / f"{name}.key", folder / f"{name}.pem"
    options = "req -x509 -nodes -days 2 -newkey rsa:2048 -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *options.split(), "-keyout", key, "-out", pem], check=True, capture_output=True)
    return key, pem


@pytest.fixture(scope="module")
def secure(broker, tmp_path_factory):
    """Its plain listener is for the tests' own clients, which may do anything."""
    key, pem = certificate(tmp_path_factory.mktemp("tls"), "broker")
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": key.read_text(),
        "ssl.keystore.certificate.chain": pem.read_text(),
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        jaas("plain"): f'{MODULES}.plain.PlainLoginModule required user_root="{PASSWORD}";',
        jaas("scram-sha-512"): f"{MODULES}.scram.ScramLoginModule required;",
        jaas(
            "oauthbearer"
        ): f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="b";',
    }
    with Broker(properties=properties, secure=True) as running:
        running.login = {
            "bootstrap_servers": running.secure_address,
            "security_protocol": "SASL_SSL",
            "ssl_ca_file": pem,
        }
        yield running


@pytest.fixture
def topics(secure):
    with Topics(secure.address) as fresh:
        yield fresh


@pytest.fixture
def scram(secure, topics, tmp_path):
    """The login of a new user who has no rights."""
    user = f"user-{uuid.uuid4().hex[:8]}"
    mechanism = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    change = admin.UserScramCredentialUpsertion(user, mechanism, PASSWORD.encode())
    topics.admin.alter_user_scram_credentials([change])[user].result()
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    sasl = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": user, "sasl_password_file": tmp_path / "password"}
    wait_for(lambda: "login failed" not in problems(topics, **secure.login, **sasl))
    return {**secure.login, **sasl}


def problems(topics, **changes):
    return "\n".join(access_problems(KafkaSettings(**{**topics.settings.model_dump(), **changes})))


def grant(topics, user, operation, kind, name, pattern="LITERAL"):
    binding = admin.AclBinding(kind, name, pattern, f"User:{user}", "*", operation, "ALLOW")
    topics.admin.create_acls([binding])[binding].result()


def test_a_worker_and_a_replay_run_on_scram_over_tls_with_the_documented_acls(topics, scram, tmp_path):
    names, user = topics.settings, scram["sasl_username"]
    grant(topics, user, "READ", "TOPIC", names.jobs_topic)
    grant(topics, user, "WRITE", "TOPIC", names.results_topic)
    grant(topics, user, "WRITE", "TOPIC", names.dead_letters_topic)
    grant(topics, user, "READ", "GROUP", names.group_id)
    grant(topics, user, "WRITE", "TRANSACTIONAL_ID", "team-", "PREFIXED")
    login = {**scram, "transactional_id_prefix": "team"}
    wait_for(lambda: f"denies Describe on the topic {names.recipes_topic}" in problems(topics, **login))
    for operation in ("CREATE", "READ"):
        grant(topics, user, operation, "TOPIC", f"{names.jobs_topic}.", "PREFIXED")
    wait_for(lambda: f"denies Write on the topic {names.deferred_topic}" in problems(topics, **login))
    for topic in (names.deferred_topic, f"{names.jobs_topic}.notices"):
        grant(topics, user, "WRITE", "TOPIC", topic)
    wait_for(lambda: not problems(topics, **login))

    with Workers(topics, tmp_path) as workers:
        workers.settings |= {f"kafka__{name}": value for name, value in login.items()}
        sent = topics.submit(*workers.jobs(5), b"broken")
        worker = workers.start(log__level="debug")
        assert topics.settle() == Counter(sent)
        assert PASSWORD not in worker.log()

        grant(topics, user, "WRITE", "TOPIC", names.jobs_topic)
        for topic in (names.dead_letters_topic, names.results_topic):
            grant(topics, user, "READ", "TOPIC", topic)
        for operation in ("CREATE", "READ", "WRITE"):
            grant(topics, user, operation, "TOPIC", names.replays_topic)
        wait_for(lambda: workers.clipmill("dlq", "replay").stdout.startswith("Replayed 1 "))
        assert topics.settle().total() == 7


def test_denied_acls_and_missing_topics_are_named_before_the_model_loads(topics, scram, tmp_path):
    names, user = topics.settings, scram["sasl_username"]
    grant(topics, user, "WRITE", "TOPIC", "absent")
    grant(topics, user, "DESCRIBE", "GROUP", names.group_id)
    grant(topics, user, "DESCRIBE", "TOPIC", names.jobs_topic)
    wait_for(lambda: "denies Read on the topic" in problems(topics, **scram))

    with Workers(topics, tmp_path) as workers:
        worker = workers.start(kafka__results_topic="absent", **{f"kafka__{k}": value for k, value in scram.items()})
        assert worker.exit_status() == 2
        assert not workers.runs()
    for finding in (
        f"denies Read on the topic {names.jobs_topic}",
        "the topic absent does not exist",
        f"denies Describe on the topic {names.dead_letters_topic}",
        f"denies Write on the transactional ids that start with {names.group_id}-",
        f"denies Read on the group {names.group_id}",
    ):
        assert finding in worker.log()


def test_plain_logs_in_and_a_wrong_password_or_authority_is_explained(secure, topics, tmp_path, monkeypatch):
    login = {**secure.login, "sasl_mechanism": "PLAIN", "sasl_username": "root", "sasl_password": PASSWORD}
    assert problems(topics, **login) == ""
    assert "the login failed" in problems(topics, **{**login, "sasl_password": "wrong"})
    assert "no readable PEM file" in problems(topics, **{**login, "ssl_ca_file": tmp_path / "absent.pem"})
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    assert "kafka.ssl_ca_file" in problems(topics, **{**login, "ssl_ca_file": certificate(tmp_path, "other")[1]})


def unsigned_token():
    parts = [{"alg": "none"}, {"sub": "root", "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        client = base64.b64decode(self.headers["Authorization"].split()[1])
        known = (client, form) == (b"app:s%3Ac", b"grant_type=client_credentials&scope=kafka")
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": unsigned_token(), "expires_in": 600}).encode())

    def log_message(self, *_):
        pass


def test_oauth_takes_its_token_from_a_file_or_an_endpoint(secure, topics, tmp_path):
    login = {**secure.login, "sasl_mechanism": "OAUTHBEARER"}
    (tmp_path / "token").write_text(unsigned_token())
    assert problems(topics, **login, sasl_password_file=tmp_path / "token") == ""
    assert "the login failed" in problems(topics, **login, sasl_password="no.token.")

    with http.server.HTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/token"
        login |= {"sasl_token_url": url, "sasl_token_scope": "kafka", "sasl_username": "app"}
        assert problems(topics, **login, sasl_password="s:c") == ""
        assert "gave no token" in problems(topics, **login, sasl_password="wrong")
        server.shutdown()


def test_oauth_sends_its_extensions_in_a_form_that_the_broker_reads(secure, topics):
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    login = {**secure.login, "sasl_mechanism": "OAUTHBEARER", "sasl_password": unsigned_token()}
    assert problems(topics, **login, sasl_extensions=extensions) == ""
    options = security_options(KafkaSettings(**login, sasl_extensions=extensions))
    greeting = get_sasl_mechanism("OAUTHBEARER")(**options).auth_bytes()
    assert greeting.endswith(b"\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01")


def test_msk_signs_its_login_with_the_aws_credentials_or_says_what_it_lacks(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    settings = KafkaSettings(security_protocol="SASL_SSL", sasl_mechanism="AWS_MSK_IAM")
    with pytest.raises(ConfigError, match="set AWS_DEFAULT_REGION"):
        security_options(settings)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    with pytest.raises(ConfigError, match="no AWS credentials"):
        security_options(settings)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    options = security_options(settings)
    login = json.loads(get_sasl_mechanism(options["sasl_mechanism"])(host="broker.test", **options).auth_bytes())
    assert re.fullmatch(r"key/\d{8}/eu-west-1/kafka-cluster/aws4_request", login["x-amz-credential"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"sasl_password": "x"}, "PLAINTEXT would ignore it"),
        ({"security_protocol": "SASL_SSL"}, "needs sasl_mechanism"),
        ({"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", "sasl_password": "x"}, "needs sasl_username"),
        ({"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "AWS_MSK_IAM"}, "needs security_protocol SASL_SSL"),
        ({"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM", "sasl_password": "x"}, "would ignore it"),
        ({"sasl_extensions": {"a": "b\x01c"}}, "should match pattern"),
        ({"results_topic": "clipmill.jobs"}, "four different names"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, reason):
    with pytest.raises(ValidationError, match=reason):
        KafkaSettings(**settings)
