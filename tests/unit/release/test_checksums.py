import json

import pytest

from bootstrap.release.checksums import listed

RIGHT, OTHER = "a" * 64, "b" * 64
BUTTON = '<clipboard-copy value="sha256:{}" aria-label="Copy to clipboard digest for {}"></clipboard-copy>'


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (f"{RIGHT.upper()}\n", RIGHT),
        ("1" * 64, "1" * 64),
        (f"{OTHER}  runc.arm64\r\n{RIGHT} *./dist/runc.arm\r\n", RIGHT),
        (f"{OTHER}  runc.arm.asc\n{OTHER}  old-runc.arm\n", None),
        (json.dumps({"assets": [{"name": "runc.arm", "digest": f"sha256:{RIGHT}"}]}), RIGHT),
        (json.dumps({"assets": [{"name": "runc.arm", "digest": None}]}), None),
        (BUTTON.format(OTHER, "runc.arm64") + BUTTON.format(RIGHT, "runc.arm"), RIGHT),
        (BUTTON.format("", "runc.arm") + BUTTON.format(OTHER, "runc.arm64"), None),
        ("a" * 128, None),
        ("<html>Sign in</html>", None),
    ],
)
def test_only_the_files_own_checksum_counts(document, expected):
    assert listed(document, "runc.arm") == expected
