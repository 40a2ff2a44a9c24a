PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.ready
BLOB_TOOLS := .venv/blob/.ready
KUBE_TOOLS := .venv/kube/.ready
ACTIONLINT := .venv/actionlint/.ready
TRAINERS := .venv/trainers/.ready
UNUSED_MODULES := /debugpy/|/aio/|pulumi_azure_native/(?!(authorization|compute|containerservice|managedidentity|network|privatedns|resources|storage|storagecache)/)\w+/

.PHONY: setup demo test test-e2e boot-image test-boot test-cluster test-jobs test-operations test-trainers test-monitoring test-team test-kubernetes lint docs bench-preflight bench-preview bench-watcher bench-checkpoint bench-resume bench-signal bench-recovery bench-report bench-status check-install constraints

setup: $(READY)
	@$(BIN)/python -m ndforge.engine.install >/dev/null

# Compiling all of the provider's SDK takes minutes, so only the modules in use are compiled.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ndforge needs Python 3.11 or later; run make PYTHON=/path/to/it")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '$(UNUSED_MODULES)' .venv/lib src components policies cloud-init || true
	@touch $@

demo: setup
	$(BIN)/ndforge rehearse -- ndforge up --stack demo --yes

test: setup
	$(BIN)/pytest --numprocesses 3 --dist worksteal

# Whole commands, with the real Pulumi CLI or cut off at each step in turn.
test-e2e: setup
	.ci/offline $(BIN)/pytest --numprocesses 3 --dist worksteal \
	  tests/e2e tests/upgrade/test_deployed.py tests/upgrade/test_operations.py \
	  tests/control/test_interruptions.py tests/node/test_checkpoint_kills.py

# The image is built once, with a network; the guests have none.
boot-image:
	$(PYTHON) tests/rigs/boot/image.py

test-boot: $(READY) boot-image
	.ci/offline $(BIN)/pytest --numprocesses 2 --dist loadfile tests/rigs/boot

# Two halves, each with a network of its own, so that they can run side by side.
test-cluster: test-jobs test-operations

test-jobs: $(READY) $(BLOB_TOOLS)
	.ci/offline $(BIN)/pytest tests/rigs/cluster --ignore-glob '*/test_operate*'

test-operations: $(READY)
	.ci/offline $(BIN)/pytest tests/rigs/cluster/test_operate*.py

test-trainers: $(READY) $(BLOB_TOOLS) $(TRAINERS)
	.ci/offline $(BIN)/pytest tests/rigs/trainers

test-monitoring: $(READY)
	.ci/offline $(BIN)/pytest tests/rigs/monitoring

test-team: setup $(BLOB_TOOLS) $(ACTIONLINT)
	.ci/offline $(BIN)/pytest tests/rigs/team

$(ACTIONLINT):
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
	  actionlint=1.7.12 shellcheck
	@touch $@

# The rig's machines run these with their own /usr/bin/python3, and compile only what they import.
$(TRAINERS): tests/rigs/trainers/requirements.txt | $(READY)
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(@D) --requirement $<
	@touch $@

# Microsoft publishes both Azurite and azcopy on npm.
$(BLOB_TOOLS):
	mkdir -p $(@D)
	npm install --prefix .venv/blob --ignore-scripts --no-audit --no-fund --loglevel error \
	  azurite@3.35.0 @azure-tools/azcopy-linux@10.32.2
	install .venv/blob/node_modules/@azure-tools/azcopy-linux/dist/bin/azcopy_linux_amd64 .venv/blob/azcopy
	@touch $@

test-kubernetes: $(READY) $(KUBE_TOOLS)
	PATH="$(abspath .venv/kube/bin):$$PATH" .ci/offline $(BIN)/pytest tests/rigs/kubernetes

$(KUBE_TOOLS):
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
	  kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
	@touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	$(BIN)/mypy stacks/__main__.py

docs: $(READY)
	$(BIN)/python tools/reference/generate.py
	$(BIN)/python -m ndforge.changes.reference docs/configuration.md docs/aks.md

# AZ=/path/to/az adds the Azure CLI as a baseline.
bench-preflight: setup
	.ci/offline $(BIN)/python benchmarks/preflight.py $(if $(AZ),--az $(AZ))

bench-preview: setup
	.ci/offline $(BIN)/python benchmarks/preview.py

bench-watcher: $(READY)
	.ci/offline $(BIN)/python benchmarks/watcher.py

bench-checkpoint: $(READY) $(BLOB_TOOLS)
	.ci/offline $(BIN)/python benchmarks/checkpoint.py

bench-resume: $(READY) $(BLOB_TOOLS)
	.ci/offline $(BIN)/python benchmarks/resume.py

bench-signal: $(READY)
	.ci/offline $(BIN)/python benchmarks/job_signal.py

bench-recovery: $(READY)
	.ci/offline $(BIN)/python benchmarks/recovery.py

bench-report: $(READY)
	.ci/offline $(BIN)/python benchmarks/report.py

bench-status: $(READY)
	.ci/offline $(BIN)/python benchmarks/status.py

check-install: setup
	.ci/check-install

constraints: $(READY)
	$(BIN)/pip install --quiet --no-compile --upgrade --upgrade-strategy eager --editable '.[dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt
