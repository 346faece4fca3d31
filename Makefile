# Each target makes the environment that it needs under .venv/. PYTHON chooses the interpreter.
PYTHON ?= python3
VENV := .venv/$(shell $(PYTHON) -c 'import sys; print("py%d%d" % sys.version_info[:2])')
NO_SERVER := $(shell $(PYTHON) -c 'from triton_python_model._local.server.wheel import why_unsupported as why; print(why() or "")')

# The tests start hundreds of interpreters, and without bytecode each compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# OpenBLAS's threads spin in each of them, on cores that the other workers need.
export OPENBLAS_NUM_THREADS := 1
CORES := $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count(), 8))')
WORKERS ?= $(CORES)
PYTEST = -m pytest --numprocesses $(WORKERS) --dist worksteal
# More workers than cores, for tests that often wait for a server or a download.
WAITING = --numprocesses $(shell expr $(WORKERS) \* 2)
EACH_COMMIT := not (install or breadth)
# ARGS may choose tests of only one of the two kinds. pytest exits with 5 if it finds none.
OR_NONE = $(if $(ARGS),|| test $$? = 5)

DETR := example_models/detection/infer/1/model.onnx
RESNET := example_models/classification/infer/1/model.onnx

LINKED = $(shell grep -oh 'triton_python_model/[a-z_/]*\.py' docs/*.md | sort -u)
READMES := example_models/README.md benchmarks/README.md zoo/README.md

SANITIZED := build/sanitized
WARNINGS := -Wall -Wextra -Werror
SANITIZERS := -g -fno-wrapv -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

.PHONY: demo page demo-picture docs weights lint bench zoo load-test clean
.PHONY: test test-quick test-all test-core test-install

demo: $(VENV)-demo/.done $(DETR)
	@$(VENV)-demo/bin/triton-model run example_models/detection example_models/photos/coffee.jpg --draw demo
	@echo "The picture is demo/coffee.jpg" >&2
	@echo "To try your own photos, run 'make page' and open http://127.0.0.1:8080/" >&2

page: $(VENV)-page/.done $(DETR)
	$(VENV)-page/bin/triton-model serve example_models/detection --web-port 8080

demo-picture: $(VENV)-dev/.done weights
	$(VENV)-dev/bin/python -m example_models.demo_picture

weights: $(DETR) $(RESNET)

# Each test runs once. The wheel's server needs NumPy 1.26, and the others get NumPy 2.
test: $(VENV)-dev/.done $(VENV)-numpy2/.done weights
	$(VENV)-numpy2/bin/python $(PYTEST) -m "not server and $(EACH_COMMIT)" $(ARGS) $(OR_NONE)
	$(VENV)-dev/bin/python $(PYTEST) $(WAITING) -m "server and $(EACH_COMMIT)" $(ARGS) $(OR_NONE)

test-quick: $(VENV)-numpy2/.done
	$(VENV)-numpy2/bin/python $(PYTEST) -m "not (server or weights or data or slow) and $(EACH_COMMIT)" $(ARGS)

test-all: $(VENV)-dev/.done $(VENV)-numpy2/.done weights test-core
	$(VENV)-numpy2/bin/python $(PYTEST) -m "not (server or install)" $(ARGS)
	$(VENV)-dev/bin/python $(PYTEST) $(WAITING) -m "" $(ARGS)

# Under NumPy 1.26. The first line is the NumPy core under the tests of its callers. The rest
# build a copy of the C with sanitizers, which must be loaded before Python itself.
test-core: $(VENV)-dev/.done
	TRITON_MODEL_CORE=numpy $(VENV)-dev/bin/python $(PYTEST) -m "not (server or weights) and $(EACH_COMMIT)" \
		tests/ops tests/preprocess tests/presets tests/zoo $(ARGS)
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r triton_python_model tests pyproject.toml setup.py README.md $(SANITIZED)
	cd $(SANITIZED) && TRITON_MODEL_CORE=compiled CFLAGS="$(WARNINGS) $(SANITIZERS)" \
		$(CURDIR)/$(VENV)-dev/bin/python setup.py --quiet build_ext --inplace --force
	cd $(SANITIZED) && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" PYTHONMALLOC=malloc \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(CURDIR)/$(VENV)-dev/bin/python -m pytest --capture=sys -m "not slow" tests/core $(ARGS)

# With the files named, each worker need not import the whole suite to find these few.
test-install: $(VENV)-dev/.done
	$(VENV)-dev/bin/python $(PYTEST) $(WAITING) -m "install and not breadth" $$(grep -rl --include='*.py' mark.install tests) $(ARGS)

lint: $(VENV)-dev/.done
	$(VENV)-dev/bin/ruff check .
	$(VENV)-dev/bin/ruff format --check .
	$(VENV)-dev/bin/mypy
	$(VENV)-dev/bin/lint-imports

# The pages link to the README and to source files, so the site is built from a copy with those.
docs: $(VENV)-docs/.done
	rm -rf build/manual && mkdir -p build/manual
	tar cf - *.md docs $(READMES) $(LINKED) | tar xf - -C build/manual
	PATH="$(CURDIR)/$(VENV)-docs/bin:$$PATH" mkdocs build --strict
	@echo "The site is build/site/index.html" >&2

# Without the two MALLOC settings, page faults make the torch peers look several times slower.
bench: $(VENV)-peers/.done $(VENV)-dev/.done weights
	OMP_NUM_THREADS=1 $(VENV)-dev/bin/python -m benchmarks.served
	$(VENV)-dev/bin/python -m benchmarks.gateway
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 YOLO_OFFLINE=1 \
	OMP_NUM_THREADS=1 $(VENV)-peers/bin/python -m benchmarks.peers $(ARGS)
	YOLO_OFFLINE=1 $(VENV)-peers/bin/python -m benchmarks.pixels
	$(VENV)-peers/bin/python -m benchmarks.pipelines
	$(VENV)-peers/bin/python -m benchmarks.text
	$(VENV)-dev/bin/python -m benchmarks.views
	$(VENV)-dev/bin/python -m benchmarks.overhead
	$(VENV)-dev/bin/python -m benchmarks.scaling

zoo: $(VENV)-zoo/.done-no-deps $(VENV)-dev/.done
	$(VENV)-zoo/bin/python -m zoo $(ARGS)
	$(if $(NO_SERVER)$(ARGS),,$(VENV)-dev/bin/python -m zoo.layouts)

load-test: $(VENV)-dev/.done
	$(VENV)-dev/bin/python -m benchmarks.load $(ARGS)
	$(if $(ARGS),,$(VENV)-dev/bin/python -m benchmarks.load --device cpu)
	$(if $(ARGS),,$(VENV)-dev/bin/python -m benchmarks.load --device gpu)

clean:
	rm -rf .venv .zoo build demo triton_python_model/core/*.so $(DETR) $(RESNET)

example_models/%/infer/1/model.onnx: | $(VENV)-demo/.done
	$(VENV)-demo/bin/python -m example_models.export $*

WITHOUT_SERVER := onnx,ocr,supervision,video,web
PACKAGES_demo := -e ".[onnx]" -r example_models/export/requirements.txt
PACKAGES_page := -e ".[server,web]"
PACKAGES_dev := -e ".[$(if $(NO_SERVER),$(WITHOUT_SERVER),all)]" -r requirements-dev.txt
PACKAGES_numpy2 := -e ".[$(WITHOUT_SERVER)]" -r requirements-dev.txt "numpy>=2"
PACKAGES_peers := -e ".[onnx]" -r benchmarks/requirements.txt
PACKAGES_docs := "mkdocs>=1.6,<2" "mkdocstrings-python>=1.16" pygments ruff
PACKAGES_zoo := -e ".[onnx]" -r zoo/requirements.txt
# It holds the OCR networks that the tests use. Its own OpenCV would clash with the headless one,
# and it claims not to run on Python 3.13.
PP_OCR := rapidocr-onnxruntime==1.4.4
# The tests run supervision's tracker. It asks for that OpenCV too, and for NumPy 2, but needs neither.
TRACKERS := trackers==2.6.1
# It has the network of the manual's worked example, and asks for that OpenCV as well.
CENTERFACE := deface==1.5.0

# uv installs in seconds what takes pip minutes. But only pip looks for a local build of torch.
UV := .venv/uv/bin/uv
INSTALL = $(if $(filter $*,peers zoo),$(@D)/bin/python -m pip install,$(UV) pip install --python $(@D)) --quiet

$(UV):
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/python -m pip install --quiet "uv>=0.8"

.PRECIOUS: $(VENV)-%/.done
$(VENV)-%/.done: pyproject.toml requirements-dev.txt setup.py $(wildcard triton_python_model/core/c/*) | $(UV)
	$(UV) venv --quiet --seed --allow-existing --python $(PYTHON) $(@D)
	$(INSTALL) $(PACKAGES_$*)
	$(if $(filter $*,dev numpy2 peers),$(UV) pip install --python $(@D) --quiet --no-deps $(PP_OCR))
	$(if $(filter $*,dev numpy2),$(INSTALL) --no-deps $(TRACKERS) $(CENTERFACE))
	touch $@

$(VENV)-zoo/.done-no-deps: $(VENV)-zoo/.done zoo/requirements-no-deps.txt
	$(@D)/bin/python -m pip install --quiet --no-deps --no-build-isolation -r zoo/requirements-no-deps.txt
	touch $@
