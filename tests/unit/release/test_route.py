import httpx
import pytest

from bootstrap.release.route import is_proxy_bypassed


@pytest.mark.parametrize(
    ("url", "no_proxy", "expected"),
    [
        ("https://mirror.example.com", "", False),
        ("https://mirror.example.com", "example.com", True),
        ("https://mirror.example.com", ".EXAMPLE.com", True),
        ("https://mirror.example.com", "*.example.com", True),
        ("https://example.com", "*.example.com", True),
        ("https://badexample.com", "example.com", False),
        ("https://example.com", "localhost, *", True),
        ("https://example.com", "localhost example.com", True),
        ("https://example.com:5000", "example.com", True),
        ("https://example.com:5000", "example.com:5000", True),
        ("https://example.com:5000", "example.com:5001", False),
        ("https://[::1]:5000", "::1", True),
        ("https://[::1]:5000", "[::1]:5000", True),
        ("https://10.0.0.1", "10.0.0.10", False),
        ("https://10.1.2.3:5000", "example.com,10.0.0.0/8", True),
        ("https://192.0.2.1", "10.0.0.0/8,fd00::/8", False),
    ],
)
def test_no_proxy_entries(url, no_proxy, expected):
    assert is_proxy_bypassed(httpx.URL(url), no_proxy) == expected
