"""Defects of kafka-python that need no broker to show."""

import gc
from types import SimpleNamespace

from kafka.protocol.api_header import ResponseClassRegistry
from kafka.protocol.metadata import ApiVersionsResponse

from clipmill.kafka.client import internals


def test_a_reply_can_be_read_after_two_threads_each_made_its_class(monkeypatch):
    """The class of one thread is kept, and that of the other is collected."""
    internals.patch()
    monkeypatch.setattr(ApiVersionsResponse, "_VERSIONS", {})
    kept = ApiVersionsResponse[3]
    ApiVersionsResponse._VERSIONS.clear()
    assert ApiVersionsResponse[3] is not kept
    ApiVersionsResponse._VERSIONS[3] = kept
    gc.collect()
    header = SimpleNamespace(request_api_key=ApiVersionsResponse.API_KEY, request_api_version=3)
    assert ResponseClassRegistry.get_response_class(header) is kept
