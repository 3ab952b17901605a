"""List the objects under a store's prefix, past a busy spell. A key that cannot be fetched is listed too."""

import os
import re
from collections.abc import Iterator

from clipmill.errors import ConfigError, JobError
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage.stores import FAILURES, Refusal, Store, Stores

_RETRY_SECONDS = 30
# What obstore says of a key that it cannot represent.
_ODD_KEY = re.compile(r'invalid path: .*?(?:Path|parsing Path) "(.*?)"(?: contained|:)', re.DOTALL)


def list_store(settings: SourceSettings, url: str) -> Iterator[str]:
    """The URLs of the objects in a folder, at any depth; or else of those whose keys start so. Raises ConfigError."""
    try:
        store, bucket, prefix = Stores(settings).find(url)
    except JobError as error:
        raise ConfigError(str(error)) from None
    scheme, found = url.partition("://")[0], False
    # obstore lists only whole folders.
    for folder in dict.fromkeys([prefix.rstrip("/"), prefix.rpartition("/")[0]]):
        for key in _keys(store, bucket, folder, f"cannot list {url}: the store {store.name!r}"):
            if not key.startswith(prefix) or key.endswith("/"):
                continue
            found = True
            yield f"{scheme}://{bucket}/{key}"
        if found:
            return


def _keys(store: Store, bucket: str, folder: str, failure: str) -> Iterator[str]:
    last = None
    try:
        for page in store.client(bucket, _RETRY_SECONDS).list(folder or None, chunk_size=1000):
            yield from (entry["path"] for entry in page)
            last = page[-1]["path"]
    except FAILURES as error:
        if not (odd := _ODD_KEY.search(str(error))):
            raise ConfigError(f"{failure} answered {Refusal.of(error)}") from None
        if store.settings.kind != "s3":
            advice = "which ends a listing; rename it, or use a manifest"
            raise ConfigError(f"{failure} holds the key {odd[1]!r}, {advice}") from None
        yield from _raw_s3_keys(store.settings, bucket, folder, last, failure)


def _raw_s3_keys(store: StoreSettings, bucket: str, folder: str, after: str | None, failure: str) -> Iterator[str]:
    """obstore loses the whole page that holds an odd key. botocore takes any key, but is slower."""
    import botocore.session  # type: ignore[import-untyped]
    from botocore import UNSIGNED
    from botocore.config import Config  # type: ignore[import-untyped]
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

    keys = {
        f"aws_{name}": secret.get_secret_value()
        for name in ("access_key_id", "secret_access_key", "session_token")
        if (secret := getattr(store, name))
    }
    config = Config(
        signature_version=UNSIGNED if store.anonymous else "s3v4",
        s3={"addressing_style": store.addressing},
        retries={"mode": "standard", "max_attempts": 6},
    )
    endpoint = store.endpoint or os.environ.get("AWS_ENDPOINT")  # a variable that only obstore knows
    region = store.region or os.environ.get("AWS_REGION")
    try:
        client = botocore.session.Session().create_client("s3", region, endpoint_url=endpoint, config=config, **keys)
        pages = client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=folder and f"{folder}/", StartAfter=after or ""):
            yield from (entry["Key"] for entry in page.get("Contents", ()))
    except ClientError as error:  # Its text may quote the credentials.
        raise ConfigError(f"{failure} answered {error.response['Error'].get('Code')}") from None
    except BotoCoreError as error:
        raise ConfigError(f"{failure} gave no usable answer ({type(error).__name__})") from None
