"""Generate the API reference from the docstrings into `build/api`. A module that fails to import is an error."""

import pkgutil
import shutil
import warnings
from pathlib import Path

import pdoc

import fmpose

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "build" / "api"

# pdoc documents only `__all__`, and does not call the package's lazy `__getattr__`.
vars(fmpose).update({name: getattr(fmpose, name) for name in fmpose.__all__})
fmpose.__all__ += [module.name for module in pkgutil.iter_modules(fmpose.__path__)]
warnings.filterwarnings("error", module="pdoc")
warnings.filterwarnings("ignore", "Error parsing type annotation")  # pdoc cannot resolve PEP 695 type parameters
warnings.filterwarnings("ignore", "Suppressed execution")  # jupytext probes for pandoc on import
shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)  # removes the pages of deleted modules
pdoc.render.configure(docformat="markdown")
pdoc.pdoc("fmpose", output_directory=OUTPUT_DIRECTORY)
print(OUTPUT_DIRECTORY / "index.html")
