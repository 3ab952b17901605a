"""Settings of where videos may come from, and of decoding them."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    ByteSize,
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

from clipmill.settings.section import Section

_Scheme = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9+.-]*$")]


class StoreSettings(Section):
    scheme: _Scheme | None = None
    """Jobs name this store's objects as `SCHEME://bucket/key`. The default is the store's name."""
    kind: Literal["s3", "gcs", "azure"] = "s3"
    """The protocol. `s3` is for every S3-compatible store."""
    endpoint: str | None = None
    """The store's address without a bucket, such as `https://cos.ap-beijing.myqcloud.com`."""
    region: str | None = None
    """The region that S3 requests are signed for."""
    addressing: Literal["path", "virtual"] = "path"
    """Whether the bucket goes in the path or in the host name. COS and TOS need `virtual`."""
    access_key_id: SecretStr | None = None
    """For Azure, the account's name. Without keys, the cloud's own variables and the machine's role are used."""
    secret_access_key: SecretStr | None = None
    """For Azure, the account's key. For GCS, a service account's key as JSON."""
    session_token: SecretStr | None = None
    """The token of temporary S3 credentials."""
    anonymous: bool = False
    """Send unsigned requests, for public buckets."""
    buckets: list[str] = Field(default_factory=list)
    """The only buckets that jobs may name; empty allows all. Stores that share a scheme are told apart by this."""
    probe: Annotated[str, StringConstraints(pattern=r"^[^/:]+/.+$")] | None = None
    """`bucket/key` of an object that is always readable. While it is not, the store counts as down."""

    @field_validator("endpoint")
    @classmethod
    def _an_origin(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        parts = urlsplit(endpoint)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as https://host or http://host:port")
        if "@" in parts.netloc or parts.query:
            raise ValueError("it must hold no credentials; use access_key_id and secret_access_key")
        return endpoint.rstrip("/")

    @model_validator(mode="after")
    def _whole_keys(self) -> Self:
        if self.kind == "s3" and (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("give both access_key_id and secret_access_key, or neither")
        return self


class SourceSettings(Section):
    local_roots: list[Path] = Field(default_factory=list)
    """The folders in which a worker may read local files."""
    stores: dict[str, StoreSettings] = Field(default_factory=dict)
    """Object stores by name. Their endpoints are always allowed."""
    allowed_networks: list[IPvAnyNetwork] = Field(default_factory=list)
    """The private, loopback or link-local networks that a job's URL may reach, such as `10.2.0.0/16`."""
    secret_parameters: list[str] = Field(default_factory=list)
    """More names of query parameters to hide wherever a URL is shown. Job ids do not change."""
    max_read_bytes: PositiveInt = 64 << 30
    """The most that is fetched from a server or a store for one clip."""
    timeout_seconds: PositiveFloat = 600
    """The longest that one clip may spend fetching, in all."""
    max_prefetch_bytes: ByteSize = Field(default=ByteSize(1 << 30), gt=0)
    """The most memory that remote files may hold while they wait for a decoder, such as `1GiB`."""
    short_file_bytes: ByteSize = Field(default=ByteSize(16 << 20), ge=0)
    """A remote file up to this size is fetched whole. The limit is four times as high for a job without a range."""

    @model_validator(mode="after")
    def _one_store_for_a_bucket(self) -> Self:
        owners: dict[tuple[str, str | None], str] = {}
        for name, store in self.stores.items():
            scheme = store.scheme or name.lower()
            if scheme in ("file", "http", "https"):
                raise ValueError(f"the store {name!r} cannot have the scheme {scheme}")
            buckets: set[str | None] = {*store.buckets} or {None}
            for bucket in buckets:
                if (other := owners.setdefault((scheme, bucket), name)) != name:
                    raise ValueError(f"the stores {other!r} and {name!r} both serve {scheme}://; list their `buckets`")
        return self


class DecodeSettings(Section):
    processes: PositiveInt | None = None
    """How many processes decode on the CPU. The default follows the cores granted and `nvdec_processes`."""
    nvdec_processes: NonNegativeInt | None = None
    """How many more decode on NVIDIA GPUs. The default is 0, since NVDEC misses most damage in a file."""
    timeout_seconds: PositiveFloat = 600
    """The longest that one clip may spend decoding. Fetching does not count."""
    max_pixels: PositiveInt = 8192 * 8192
    """The largest frame, as width times height."""
    max_memory_bytes: int = Field(default=8 << 30, ge=256 << 20)
    """The most memory that one decoder process may take."""
