import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

from fmpose import limits
from fmpose.utils import pickles

ARRAY = np.arange(6, dtype=">f4").reshape(2, 3)


class Call:
    """Pickles as a call of `function`, followed by `state` if there is one."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


def load_bytes(directory, data):
    (directory / "file").write_bytes(data)
    return pickles.load_pickle(directory / "file")


def write_pickle(path, content):
    path.write_bytes(pickle.dumps(content))


def write_npy(path, content):
    with path.open("wb") as file:
        np.save(file, content)


def write_npz(path, content):
    with path.open("wb") as file:
        np.savez_compressed(file, entry=content)


def write_legacy(path, content):
    torch.save(content, path, _use_new_zipfile_serialization=False)


FORMATS = {
    "pickle": (write_pickle, pickles.load_pickle),
    "npy": (write_npy, lambda path: pickles.load_npy(path).item()),
    "npz": (write_npz, lambda path: pickles.load_npz(path)["entry"].item()),
    "torch": (lambda path, content: torch.save(content, path), pickles.load_torch),
    "legacy torch": (write_legacy, pickles.load_torch),
}
every_format = pytest.mark.parametrize(("write", "read"), FORMATS.values(), ids=FORMATS)


@every_format
def test_plain_data_round_trips(tmp_path, write, read):
    write(tmp_path / "file", {"array": ARRAY, "rest": [np.float32(1.5), np.str_("é"), b"", b"\xff", None]})
    content = read(tmp_path / "file")
    np.testing.assert_array_equal(content["array"], ARRAY)
    assert type(content["array"].sum()) is np.float32
    assert content["rest"] == [1.5, "é", b"", b"\xff", None]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("array", [ARRAY, ARRAY.T, np.array(["a", "bcd"]), np.array([{}, 1]), np.zeros((0, 3))])
def test_arrays_round_trip_under_every_protocol(tmp_path, array, protocol):
    np.testing.assert_array_equal(load_bytes(tmp_path, pickle.dumps(array, protocol)), array)


def test_python_2_strings_are_read_as_array_bytes(tmp_path):
    written = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01\x85"
        b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x04\x00\x00\xc0\xbftb."
    )
    assert load_bytes(tmp_path, written).tolist() == [-1.5]


@every_format
def test_a_file_that_names_a_function_is_rejected_and_not_run(tmp_path, write, read):
    write(tmp_path / "file", {"entry": Call(os.mkdir, str(tmp_path / "made"))})
    with pytest.raises(ValueError, match=r"names '\w+\.mkdir'"):
        read(tmp_path / "file")
    assert not (tmp_path / "made").exists()


@every_format
@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
def test_a_truncated_file_is_named_in_the_message(tmp_path, write, read, kept):
    path = tmp_path / "file"
    write(path, {"array": np.arange(100)})
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"Cannot read .*file as"):
        read(path)


@pytest.mark.parametrize("form", ["torch", "legacy torch"])
def test_tensors_keep_their_type_and_layout(tmp_path, form):
    base = torch.arange(12.0).reshape(3, 4)
    tensors = {
        "view": base.T[1:], "base": base, "half": base.half(), "count": torch.tensor(7), "none": torch.zeros(0),
        "parameter": torch.nn.Parameter(base + 1), **torch.nn.BatchNorm1d(2).state_dict(),
    }  # fmt: skip
    FORMATS[form][0](tmp_path / "file", {"net": tensors, "random_state": np.random.RandomState(0)})
    content = pickles.load_torch(tmp_path / "file")
    torch.testing.assert_close(content["net"], tensors, rtol=0, atol=0)
    assert isinstance(content["random_state"], pickles.Inert)


def test_an_object_array_with_too_few_items_is_rejected(tmp_path):
    function, arguments, _ = ARRAY.__reduce__()
    forged = Call(function, *arguments, state=(1, (10**9,), np.dtype(object), False, []))
    with pytest.raises(ValueError, match="does not fit its shape"):
        load_bytes(tmp_path, pickle.dumps(forged))


@pytest.mark.parametrize(
    ("write", "read", "content"),
    [(write_npz, pickles.load_npz, np.zeros(10_000)), (*FORMATS["torch"], torch.zeros(1).expand(10_000))],
)
def test_a_small_file_that_unpacks_past_the_limit_is_rejected(tmp_path, monkeypatch, write, read, content):
    monkeypatch.setitem(limits.LIMITS, "bytes unpacked", 10_000)
    write(tmp_path / "file", content)
    with pytest.raises(ValueError, match="Too many bytes unpacked"):
        read(tmp_path / "file")


def test_tensors_stored_in_full_may_pass_the_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "bytes unpacked", 10_000)
    torch.save(torch.ones(10_000), tmp_path / "file")
    assert pickles.load_torch(tmp_path / "file").sum() == 10_000


def test_a_header_that_claims_a_huge_array_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive, archive.open("entry.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(ValueError, match="Too many bytes unpacked"):
        pickles.load_npz(tmp_path / "file")


def test_importing_it_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, fmpose.utils.pickles; assert 'torch' not in sys.modules"], check=True
    )
