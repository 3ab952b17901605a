"""TLS and SASL options for the client, from the settings."""

import ssl
import time
from typing import Any
from urllib.parse import quote_plus

from kafka.net.sasl.oauth import AbstractTokenProvider

from clipmill.errors import ConfigError
from clipmill.settings.kafka import KafkaSettings
from clipmill.text import open_text


def security_options(settings: KafkaSettings) -> dict[str, Any]:
    """Raises ConfigError if a file or the token cannot be had."""
    options: dict[str, Any] = {"security_protocol": settings.security_protocol}
    if "SSL" in settings.security_protocol:
        options["ssl_context"] = _tls(settings)
    if settings.sasl_mechanism == "OAUTHBEARER":
        tokens = _Tokens(settings)
        tokens.token()  # A failure inside the client would only be logged.
        options.update(sasl_mechanism="OAUTHBEARER", sasl_oauth_token_provider=tokens)
    elif settings.sasl_mechanism == "AWS_MSK_IAM":
        _check_aws_login()
        options["sasl_mechanism"] = settings.sasl_mechanism
    elif settings.sasl_mechanism is not None:
        options.update(
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=_password(settings),
        )
    return options


def _check_aws_login() -> None:
    """The client asks botocore at each login, and would only log what is missing."""
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    from botocore.session import Session  # type: ignore[import-untyped]

    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise ConfigError("AWS_MSK_IAM needs the cluster's region; set AWS_DEFAULT_REGION")
        if (credentials := session.get_credentials()) is None:
            raise ConfigError("AWS_MSK_IAM finds no AWS credentials; give the process a role, a profile or keys")
        credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise ConfigError(f"AWS_MSK_IAM cannot get AWS credentials: {error}") from None


def _tls(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
    except OSError as error:
        raise ConfigError(f"kafka.ssl_ca_file {settings.ssl_ca_file} is no readable PEM file: {error}") from None
    if settings.ssl_cert_file is not None:
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password="")
        except OSError as error:
            raise ConfigError(
                f"kafka.ssl_cert_file {settings.ssl_cert_file} and its key must be PEM without a passphrase: {error}"
            ) from None
    return context


def _password(settings: KafkaSettings) -> str:
    path = settings.sasl_password_file
    if path is None:
        return settings.sasl_password.get_secret_value() if settings.sasl_password else ""
    try:
        with open_text(path) as file:
            password = file.read().strip()
        # Bytes that were not decoded raise here, as does a guessed encoding, which is too doubtful for a password.
        password.encode("utf-8" if file.encoding.lower().startswith("utf") else "ascii")
    except OSError as error:
        raise ConfigError(f"kafka.sasl_password_file {path}: {error.strerror or error}") from None
    except (ConfigError, UnicodeError, EOFError):
        raise ConfigError(f"kafka.sasl_password_file {path} is not text; save it as UTF-8") from None
    if not password:
        raise ConfigError(f"kafka.sasl_password_file {path} is empty")
    return password


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """The client asks for a token at each login."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._token = ""
        self._renew_at = float("-inf")

    def token(self) -> str:
        if self._settings.sasl_token_url is None:
            return _password(self._settings)
        if time.monotonic() >= self._renew_at:
            self._token, lifetime = self._fetch(self._settings.sasl_token_url)
            self._renew_at = time.monotonic() + lifetime / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._settings.sasl_extensions or {}

    def _fetch(self, url: str) -> tuple[str, float]:
        import httpx  # Slow to import, and producers seldom need it.

        form = {"grant_type": "client_credentials"}
        if self._settings.sasl_token_scope:
            form["scope"] = self._settings.sasl_token_scope
        # RFC 6749, section 2.3.1: both parts are form-encoded before they are joined.
        client = quote_plus(self._settings.sasl_username or ""), quote_plus(_password(self._settings))
        try:
            grant = httpx.post(url, data=form, auth=client, timeout=10).raise_for_status().json()
            return str(grant["access_token"]), float(grant.get("expires_in", 60))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise ConfigError(f"kafka.sasl_token_url {url} gave no token: {error!r}") from None
