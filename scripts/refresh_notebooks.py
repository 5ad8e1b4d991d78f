"""Generate and execute the `.ipynb` of each named percent script, or of all. The output is deterministic."""

import sys

from nbclient import NotebookClient

from fmpose.experiments import parameters, reproduce

for name, script in reproduce.find_scripts(parameters.find_checkout(), sys.argv[1:]).items():
    print(name, flush=True)
    client = NotebookClient(
        reproduce.read_script(script),
        record_timing=False,
        coalesce_streams=True,
        extra_arguments=["--log-level=CRITICAL"],
    )
    reproduce.write_notebook(client.execute(cwd=script.parent), script.with_suffix(".ipynb"))
    script.touch()  # jupytext treats the newer file of a pair as the source
