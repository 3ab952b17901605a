import pytest

from clipmill.errors import ConfigError
from clipmill.kafka.client.security import security_options
from clipmill.settings.kafka import KafkaSettings


def password_in(path, content):
    path.write_bytes(content)
    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN", "sasl_username": "user"}
    return security_options(KafkaSettings(**login, sasl_password_file=path))["sasl_plain_password"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["x", " pass word\r\n", "paß€", "密码\n"])
def test_a_password_is_read_as_editors_and_shells_save_it(tmp_path, text, encoding):
    assert password_in(tmp_path / "password", text.encode(encoding)) == text.strip()


@pytest.mark.parametrize("content", [b"secret\x81\xff\x81x\n", b"secret\x81", b"\xff\xfes"])
def test_a_file_that_is_not_text_is_refused_without_quoting_it(tmp_path, content):
    with pytest.raises(ConfigError, match=r"password is not text; save it as UTF-8$"):
        password_in(tmp_path / "password", content)
