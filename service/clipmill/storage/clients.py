"""Make obstore's client for one bucket of a configured store."""

import os
from datetime import timedelta
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store
from pydantic import SecretStr

from clipmill.settings.sources import StoreSettings
from clipmill.storage.source import CONNECT_SECONDS, STALL_SECONDS

Client = S3Store | GCSStore | AzureStore

_AWS_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


class NoCredentials(Exception):
    pass


def make_client(
    store: StoreSettings, bucket: str, retry_seconds: float = 0, stall_seconds: float = STALL_SECONDS
) -> Client:
    """It retries a 5xx, a 429 or a lost connection for `retry_seconds`. With 0, the caller does the waiting."""
    options: dict[str, Any] = {
        "skip_signature": store.anonymous,
        "client_options": {
            "allow_http": (store.endpoint or "").startswith("http:"),
            "connect_timeout": timedelta(seconds=CONNECT_SECONDS),
            "read_timeout": timedelta(seconds=stall_seconds),
            "timeout": timedelta(hours=1),  # a clip has a limit of its own
        },
        # One quick retry covers a kept connection that has gone stale.
        "retry_config": {
            "max_retries": 1000 if retry_seconds else 1,
            "retry_timeout": timedelta(seconds=retry_seconds or 2),
        },
    }
    key_id, secret = _reveal(store.access_key_id), _reveal(store.secret_access_key)
    if store.kind == "gcs":
        return GCSStore(bucket, **options, **_given(base_url=store.endpoint, service_account_key=secret))
    if store.kind == "azure":
        return AzureStore(bucket, **options, **_given(endpoint=store.endpoint, account_name=key_id, account_key=secret))
    endpoint, virtual = store.endpoint, store.addressing == "virtual"
    if endpoint and virtual:
        endpoint = endpoint.replace("://", f"://{bucket}.", 1)
    if key_id and secret:
        # Given as plain options, the keys would be joined by the AWS_SESSION_TOKEN that is meant for another store.
        keys = {"access_key_id": key_id, "secret_access_key": secret, "token": _reveal(store.session_token)}
        options["credential_provider"] = lambda: keys | {"expires_at": None}
    elif not store.anonymous and _has_no_aws_credentials():
        raise NoCredentials
    # Without its second name, the endpoint would lose to AWS_ENDPOINT_URL_S3.
    given = _given(endpoint=endpoint, aws_endpoint_url_s3=endpoint, region=store.region)
    # OSS has no bulk delete of S3's form, and files are deleted one at a time anyway.
    return S3Store(bucket, virtual_hosted_style_request=virtual, disable_bulk_delete=True, **options, **given)


def _has_no_aws_credentials() -> bool:
    """obstore does not know the switch that keeps AWS's own libraries from asking the machine for its role."""
    switched_off = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return switched_off and not any(map(os.environ.get, _AWS_CREDENTIAL_VARIABLES))


def _reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def _given(**options: str | None) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
