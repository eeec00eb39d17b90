# Each target sets up what it needs in $(VENV). Name another interpreter with PYTHON=.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
TORCH ?= torch==2.13.0
simulate = test -d data/$(1) || $(BIN)/uniflow_train simulate -o data/$(1) $(2)

.PHONY: demo test messages devkits lint benchmark model

demo: $(VENV)/.installed
	$(BIN)/uniflow_train demo -o demo --force

test: messages
	$(BIN)/python -m pytest $(ARGS)

messages: $(addprefix $(VENV)/messages/,$(addsuffix .built,tf2_msgs vision_msgs people_msgs autoware_perception_msgs))

devkits: $(VENV)/devkits/.installed

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/stages.py $(BAG)

model: $(VENV)/.tools
	$(call simulate,sim-val,--scenes 120 --seed 1000000)
	$(call simulate,sim-train,--scenes 4000)
	$(BIN)/uniflow_train train config/train_default.yaml
	$(call simulate,sim-val-boxy,--scenes 30 --seed 1001000 --boxy 0.6)
	$(call simulate,sim-val-wet,--scenes 30 --seed 1002000 --rain 1)
	$(call simulate,sim-more,--scenes 2400 --seed 10000)
	$(call simulate,sim-boxy,--scenes 500 --seed 20000 --boxy 0.6)
	$(call simulate,sim-wet,--scenes 400 --seed 30000 --rain 1)
	$(BIN)/uniflow_train train config/train_default_stage2.yaml
	$(call simulate,sim-val-hazards,--scenes 30 --seed 1003000 --hazards 1)
	$(call simulate,sim-hazards,--scenes 900 --seed 40000 --hazards 1)
	$(call simulate,sim-hazards-boxy,--scenes 80 --seed 50000 --hazards 1 --boxy 0.6)
	$(call simulate,sim-hazards-wet,--scenes 200 --seed 60000 --hazards 1 --rain 1)
	$(BIN)/uniflow_train train config/train_default_stage3.yaml
	$(call simulate,sim-val-variety,--scenes 30 --seed 1004000 --hazards 0.7 --variety 1)
	$(call simulate,sim-val-masts,--scenes 30 --seed 1005000 --hazards 0.4 --variety 1 --fixed)
	$(call simulate,sim-variety,--scenes 600 --seed 70000 --hazards 0.7 --variety 1)
	$(call simulate,sim-masts,--scenes 350 --seed 80000 --hazards 0.4 --variety 1 --fixed)
	$(call simulate,sim-again,--scenes 280 --seed 90000 --hazards 1)
	$(call simulate,sim-again-boxy,--scenes 60 --seed 100000 --hazards 1 --boxy 0.6)
	$(call simulate,sim-again-wet,--scenes 80 --seed 110000 --hazards 1 --rain 1)
	$(BIN)/uniflow_train train config/train_default_stage4.yaml

$(VENV)/.installed: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.installed test/support/requirements.txt
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[train,rerun,linefit,triton,spconv]" --requirement test/support/requirements.txt
	touch $@

$(VENV)/devkits/.installed: test/support/devkits.txt
	$(PYTHON) -m venv $(VENV)/devkits
	$(VENV)/devkits/bin/python -m pip install --quiet --no-compile "$(TORCH)"
	$(VENV)/devkits/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

# The message packages that PyPI lacks. Generating them takes a C++ compiler.
$(VENV)/messages/%.built: export PATH := $(BIN):$(PATH)
$(VENV)/messages/%.built: export AMENT_PREFIX_PATH := $(abspath $(VENV))
$(VENV)/messages/%.built: $(VENV)/.tools test/support/messages/%/msg/*.msg
	cmake -S test/support/messages/$* -B $(VENV)/messages/$* --log-level=ERROR -Wno-dev -DBUILD_TESTING=OFF \
		-DCMAKE_PREFIX_PATH=$(AMENT_PREFIX_PATH) -DCMAKE_INSTALL_PREFIX=$(AMENT_PREFIX_PATH) \
		-DPython3_EXECUTABLE=$(BIN)/python
	cmake --build $(VENV)/messages/$* --parallel 2 --target install > $(VENV)/messages/$*/build.log
	touch $@
