import subprocess
import sys

import pytest


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.parametrize(
    "code",
    ["import fmpose", "from fmpose.cli import app; app(['--help'], standalone_mode=False)"],
    ids=["import", "help"],
)
def test_import_and_help_do_not_import_torch(code):
    modules = list_imported_modules(code)
    assert "fmpose" in modules
    assert not modules & {"torch", "pandas", "matplotlib"}


def test_lifter_imports_no_optional_dependency():
    modules = list_imported_modules("import fmpose; fmpose.Lifter")
    assert not modules & {"matplotlib", "cv2", "av", "ai_edge_litert", "IPython", "pybvh", "h5py", "cdflib", "submitit"}


def test_submodule_is_an_attribute_after_a_bare_import():
    modules = list_imported_modules("import fmpose; assert fmpose.skeleton.JOINTS[0] == 'pelvis'")
    assert "torch" not in modules
