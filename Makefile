PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
EXPORTS_PYTHON ?= python3.13
BIN := .venv/bin
INSTALLED := .venv/installed-$(PYTHON_VERSION)
HAS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")' 2>/dev/null

# Create the environment $(1) unless it exists with the required Python version.
define create_environment
	@$(1)/bin/python $(HAS_VERSION) || $(PYTHON) $(HAS_VERSION) || { echo "Python $(PYTHON_VERSION) is required: install it (uv python install $(PYTHON_VERSION), or python.org/downloads), or run make PYTHON=PATH_TO_IT." >&2; exit 1; }
	@$(1)/bin/python $(HAS_VERSION) && test -x $(1)/bin/pip || $(PYTHON) -m venv --clear $(1)
endef

.PHONY: run test api lab install notebooks test-extras test-exports test-gpu

# A first look: the quickstart notebook on the shipped sample.
run: $(INSTALLED)
	@$(BIN)/fmpose reproduce quickstart --profile smoke

test: api
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --nbval --numprocesses auto --maxprocesses 8 --dist loadscope

# The API reference, generated from the docstrings into build/api/.
api: $(INSTALLED)
	$(BIN)/python scripts/build_api_reference.py

lab: $(INSTALLED)
	$(BIN)/jupyter lab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks/quickstart.ipynb

install: $(INSTALLED)

# Make and run each .ipynb from its script; only some with NOTEBOOK="quickstart speed".
notebooks:
	@test -x $(BIN)/fmpose || $(MAKE) install
	@$(BIN)/python scripts/refresh_notebooks.py $(NOTEBOOK)

# On a machine with a CUDA GPU: its results against the CPU's, then notebooks on it through papermill.
test-gpu: $(INSTALLED)
	@$(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'torch sees no CUDA GPU.')"
	$(BIN)/pytest tests/test_gpu.py
	$(BIN)/fmpose reproduce quickstart flow_matching speed --profile smoke

# HRNet and FlowNet 2.0 need torchvision, and with it another build of torch (several GB), so they are kept apart.
# ptlflow brings an OpenCV of its own, which must not be installed over the video extra's.
test-extras: .venv-extras/installed-$(PYTHON_VERSION)
	.venv-extras/bin/pytest -m extras $$(grep -rl --include='*.py' mark.extras tests)

# Import the TRC and MOT into OpenSim, and the BVH into Blender. Their wheels require Python 3.13.
test-exports: $(INSTALLED) .venv-exports/installed
	$(BIN)/fmpose lift fmpose/assets/demo.mp4 --height 1.7 -o .venv-exports/walk.trc -o .venv-exports/walk.bvh --angles .venv-exports/walk.mot
	.venv-exports/bin/python scripts/check_exports.py .venv-exports/walk 1.7

# Only Pose2Sim's model and setup files are used, so its dependencies are omitted.
.venv-exports/installed:
	$(EXPORTS_PYTHON) -m venv --clear .venv-exports
	.venv-exports/bin/pip install --quiet --only-binary :all: 'opensim>=4.6' 'bpy>=5.3'
	.venv-exports/bin/pip install --quiet --only-binary :all: --no-deps 'pose2sim>=0.10.51'
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(call create_environment,.venv)
	$(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt --editable '.[all,test]'
	touch $@

.venv-extras/installed-$(PYTHON_VERSION): pyproject.toml
	$(call create_environment,.venv-extras)
	.venv-extras/bin/pip install --quiet --editable '.[plots,hrnet,flownet]' av ai-edge-litert pytest
	touch $@
