"""Restricted loading of pickles: plain ones, those inside NumPy files, and torch files.

A pickle may reference only `_SAFE_GLOBALS` (and, in a torch file, what `weights_only=True` allows), so loading a file
never runs its code.
"""

import io
import math
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from fmpose import limits


class Inert:
    """Replaces an object whose class is not loaded. `state` is its pickled state, usually a dict of attributes."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DType:
    """Replaces `numpy.dtype`, whose pickled flags are unchecked and can make NumPy read bytes as pointers."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufcSUO":
            raise ValueError(f"expected arrays of numbers, text or objects, got {self.dtype}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    """An array that validates its pickled state. Arithmetic on it returns plain arrays."""

    def __new__(cls, *unused: Any) -> "_Array":
        return np.empty(0).view(cls)

    def __setstate__(self, state: tuple) -> None:
        version, shape, dtype, is_fortran, data = state
        dtype = np.dtype(dtype)
        if self.size or len(data) != math.prod(shape) * (1 if dtype.hasobject else dtype.itemsize):
            raise ValueError(f"an array's data does not fit its shape {shape}")
        super().__setstate__((version, shape, dtype, is_fortran, data))

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def _build_scalar(dtype: _DType, data: bytes | str) -> Any:
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype.dtype)[0] if dtype.dtype.itemsize else dtype.dtype.type()


def _build_array(data: bytes | bytearray, dtype: _DType, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if not isinstance(data, bytes | bytearray):  # another array's memory may hold pointers
        raise TypeError
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_BUILDERS = {"multiarray._reconstruct": _Array, "multiarray.scalar": _build_scalar, "numeric._frombuffer": _build_array}
_INERT_GLOBALS = (
    "argparse.Namespace", "__builtin__.object", "copy_reg._reconstructor",
    "chumpy.ch.Ch", "scipy.sparse.csc.csc_matrix", "scipy.sparse._csc.csc_matrix",
    "data.data_h36m.H36MDataset", "data.data_3dhp.HPDatasetH5", "data.data_3dpw.PW3DDataset",
    "numpy.random.__RandomState_ctor", "numpy.random._pickle.__randomstate_ctor",
    "numpy.random._pickle.__bit_generator_ctor", "numpy.random._mt19937.MT19937",
    "numpy.random.bit_generator.SeedSequence", "numpy.random.bit_generator.__pyx_unpickle_SeedSequence",
)  # fmt: skip
_SAFE_GLOBALS: dict[str, Any] = {
    **{f"numpy.{core}.{name}": builder for core in ("core", "_core") for name, builder in _BUILDERS.items()},
    **dict.fromkeys(_INERT_GLOBALS, Inert),
    **dict.fromkeys(["__builtin__.bytes", "builtins.bytes"], lambda: b""),
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),  # protocol 2 writes bytes with this call
    "__builtin__.set": set,
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
}
_UNSAFE_GLOBAL = "it names {!r}, and only plain data is loaded, since a pickle can run code"


class _Unpickler(pickle._Unpickler):
    """Extends the Python implementation, since the C one allocates its memo from an unchecked index in the file."""

    safe_globals = _SAFE_GLOBALS

    def _load_bytearray(self: Any) -> None:  # the standard method allocates the stated length before it reads
        self.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _load_bytearray}

    def find_class(self, module: str, name: str) -> Any:
        if (qualified_name := f"{module}.{name}") not in self.safe_globals:
            raise ValueError(_UNSAFE_GLOBAL.format(qualified_name[:100]))
        return self.safe_globals[qualified_name]


@contextmanager
def _open_checked(path: str | Path, kind: str) -> Iterator[IO[bytes]]:
    """Open `path`, check its decompressed size, and convert every parsing error in the block to a ValueError."""
    with Path(path).open("rb") as file:
        try:
            if file.peek(2).startswith(b"PK"):
                unpacked_size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
                if unpacked_size > Path(path).stat().st_size:  # the official loader files are larger, uncompressed
                    limits.check_limit("bytes unpacked", unpacked_size)
                file.seek(0)
            yield file
        except Exception as error:  # a corrupt pickle or archive can raise any exception
            cause = str(error).partition("\n")[0] if type(error) is ValueError else "it is damaged or in another format"
            if rejected := re.search(r"GLOBAL (\S+)", str(error)):  # torch's message advises loading it unsafely
                cause = _UNSAFE_GLOBAL.format(rejected[1])
            raise ValueError(f"Cannot read {path} as {kind}: {cause.rstrip('.')}.") from error


def load_pickle(path: str | Path) -> Any:
    """Load a plain pickle written by Python 2 or 3."""
    with _open_checked(path, "a pickle") as file:
        return _Unpickler(file, encoding="latin1").load()


def parse_pickle(data: bytes) -> Any:
    """Load a pickle that is embedded in another file."""
    return _Unpickler(io.BytesIO(data), encoding="latin1").load()


def _read_array(file: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    limits.check_limit("bytes unpacked", math.prod(shape) * dtype.itemsize)
    if dtype.hasobject:
        return _Unpickler(file, encoding="latin1").load().view(np.ndarray)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def load_npy(path: str | Path) -> np.ndarray:
    """Load a `.npy` file. As with `numpy.load`, a saved dict is a 0-dimensional array: take its `item()`."""
    with _open_checked(path, "a .npy file") as file:
        return _read_array(file)


def load_npz(path: str | Path) -> dict[str, np.ndarray]:
    """Load the arrays of a `.npz` file by name, each as `load_npy` does."""
    with _open_checked(path, "a .npz file") as file, zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): _read_array(archive.open(name)) for name in archive.namelist()}


def load_torch(path: str | Path) -> Any:
    """Load a file written by `torch.save`, with its tensors on the CPU."""
    import torch

    safe_globals: Any = [(builder, name) for name, builder in _SAFE_GLOBALS.items()]
    with _open_checked(path, "a torch file") as file, torch.serialization.safe_globals(safe_globals):
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        content = torch.load(file, map_location="cpu", weights_only=True) if is_zip else _load_legacy_torch(file)
        for leaf in torch.utils._pytree.tree_leaves(getattr(content, "state", content)):
            if torch.is_tensor(leaf) and leaf.nbytes > leaf.untyped_storage().nbytes():  # expanded by a stride of 0
                limits.check_limit("bytes unpacked", leaf.nbytes)
        return content


def _load_legacy_torch(file: Any) -> Any:
    """Load the format of torch before 1.6, which `weights_only=True` rejects: five pickles, then the storages."""
    import torch

    storages: dict[str, torch.Tensor] = {}
    storage_types = {"Double": "f8", "Float": "f4", "Half": "f2", "Long": "i8", "Int": "i4", "Byte": "u1", "Bool": "?"}

    class LegacyUnpickler(_Unpickler):
        safe_globals = _SAFE_GLOBALS | {f"torch.{name}Storage": code for name, code in storage_types.items()}
        safe_globals["torch._utils._rebuild_parameter"] = lambda tensor, *unused: tensor
        safe_globals["torch._utils._rebuild_tensor_v2"] = lambda data, offset, shape, strides, *unused: data.as_strided(
            shape, strides, offset
        )

        def persistent_load(self, storage_id: Any) -> torch.Tensor:
            _, type_code, key, _, element_count = storage_id[:5]
            return storages.setdefault(key, torch.from_numpy(np.empty(element_count, type_code)))

    _magic, _version, _system, content, keys = (LegacyUnpickler(file, encoding="latin1").load() for _ in range(5))
    if set(keys) != storages.keys():
        raise EOFError
    for key in keys:
        if len(file.read(8)) + file.readinto(storages[key].numpy()) != 8 + storages[key].nbytes:  # 8: the element count
            raise EOFError
    return content
