VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := python3-venv ca-certificates debian-archive-keyring docker-registry git iproute2 libcap2-bin mmdebstrap openssh-client

# sudo would drop these settings, and root's bytecode would be in the way of whoever owns this folder.
KEPT := CI,KBS_LAB_CACHE,http_proxy,https_proxy,no_proxy,SSL_CERT_FILE,PIP_CERT,PIP_INDEX_URL
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := $(if $(SUDO),sudo --preserve-env=$(KEPT) env PYTHONDONTWRITEBYTECODE=1)
LAB := $(AS_ROOT) $(BIN)/kbs lab
VENV_IS_USABLE := $(filter $(file <.python-version).%,$(shell $(BIN)/python -c 'import pip, sys; print(sys.version)' 2>/dev/null))
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: help demo test campaign lint unit bench install packages venv
.NOTPARALLEL:

help:
	@echo 'make demo      start a cluster on three local hosts'
	@echo 'make test      lint, unit tests and lab tests'
	@echo 'make unit      unit tests alone'
	@echo 'make campaign  all lab tests, the long ones too'
	@echo 'make bench     time kbs beside its baselines; BENCH="three-hosts live" picks jobs'

demo: install
	$(LAB) run true 2>/dev/null || { $(LAB) down && $(LAB) up --masters 1 --nodes 2; }
	$(LAB) run kbs up
	$(LAB) run kbs validate
	@echo
	@echo 'Use it:       $(strip $(SUDO) $(BIN)/kbs) lab run kubectl get nodes'
	@echo 'Take it down: $(strip $(SUDO) $(BIN)/kbs) lab down'

test: install lint unit
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider --durations=25 tests/lab

campaign: install
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider --durations=25 tests/lab --campaign

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	find . \( -name '.?*' -o -name build \) -prune -o -name '*.sh' -exec $(BIN)/shellcheck .ci/run {} +

unit: $(VENV)/installed
	$(BIN)/pytest tests/unit

bench: install
	$(AS_ROOT) $(BIN)/python -m benchmarks $(BENCH)

install: packages $(VENV)/installed

# The lab finds its mirror in apt's lists, so those are needed too. An update may fail
# over a source that has nothing to do with us; the install says whether it mattered.
packages:
	@missing=$$(for name in $(PACKAGES); do \
	  dpkg-query -Wf '$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done); \
	if [ -n "$$missing" ] || [ -z "$$(apt-get indextargets 'Label: Debian')" ]; then \
	  $(AS_ROOT) apt-get update -qq; \
	  $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing; \
	fi

$(VENV)/installed: pyproject.toml $(if $(VENV_IS_USABLE),,venv)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

venv:
	python=$$(tools/get-python.sh) && "$$python" -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)
