"""What is particular to Windows."""

import os
import sys

import numpy as np
import pytest
from platforms import security_descriptor

import tracer
from tracer.backends.systems import HOST
from tracer.backends.systems.windows_security import identifier, only_lets_write

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
ME, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"
PROFILE = f"(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;FA;;;{ME})"


@pytest.mark.parametrize(
    ("text", "is_private"),
    [
        (f"O:{ME}D:{PROFILE}", True),
        # What an administrator makes, and what `os.mkdir` makes with the mode 700.
        (f"O:BAD:{PROFILE}", True),
        (f"O:{ME}D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;S-1-3-4)", True),
        (f"O:{ME}D:(D;;FA;;;{OTHER}){PROFILE}(A;;FRFX;;;WD)", True),
        (f"O:{OTHER}D:{PROFILE}", False),
        # What a folder inherits from the root of a drive.
        (f"O:{ME}D:{PROFILE}(A;ID;0x1301bf;;;AU)", False),
        *((f"O:{ME}D:{PROFILE}(A;;{right};;;{OTHER})", False) for right in ("0x2", "0x4", "0x40", "WD", "WO", "GW")),
        (f"O:{ME}", False),
    ],
)
def test_who_may_write(text, is_private):
    assert only_lets_write(identifier(5, 21, 1, 2, 3, 1001), security_descriptor(text)) is is_private


def test_an_open_cache_cannot_be_swapped_for_another(tmp_path):
    (folder := tmp_path / "cache").mkdir(0o700)
    with HOST.open_folder(str(folder)), pytest.raises(PermissionError):
        folder.rename(tmp_path / "other")


def test_a_file_that_is_open_elsewhere_stays_whole(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    with open(path, "rb"), pytest.raises(PermissionError, match=r"m\.onnx"):
        tracer.function(lambda x: -x).export(path, np.ones(3))
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m.onnx"], b"old")
