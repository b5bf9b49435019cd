# Needs only Go and make. docs/testing.md describes the targets.

# At least four packages at once, because tests often wait for a lease or a server.
P ?= $(shell n=$$(getconf _NPROCESSORS_ONLN); echo $$((n < 8 ? 4 : n / 2)))
TESTFLAGS ?=
GOTEST = go test -p $(P) -timeout 30m $(TESTFLAGS)
# By default a race-instrumented program sleeps for a second as it exits.
RACETEST = CGO_ENABLED=1 GORACE="atexit_sleep_ms=0 $$GORACE" $(GOTEST) -race

# The commit of the latest release, which `make compat` holds the API and the protos to.
RELEASED ?=

# Tools stay out of go.mod. Each version has its own folder, so that changing
# one here installs it.
GOLANGCI_LINT := .tools/golangci-lint@v2.15.0/golangci-lint
BUF := .tools/buf@v1.75.0/buf
APIDIFF := .tools/apidiff@v0.0.0-20261211212107-2c960c75c82f/apidiff
PROTOC_GEN_GO := .tools/protoc-gen-go@v1.36.12/protoc-gen-go
PROTOC_GEN_GO_GRPC := .tools/protoc-gen-go-grpc@v1.6.2/protoc-gen-go-grpc

.PHONY: build test sim power faults soak fuzz mutants test-deps lint lint-python compat generate bench

build:
	go build ./...
	go build -o lanemq ./cmd/lanemq

# These have no goroutines, so the race detector would only slow them.
STATE_MACHINES = ordering broker/internal/partition
# These start first, so that they do not end alone.
SLOWEST = integration broker adapters/lanemill cmd/lanemq

# TestNoRace is for Watermill's TestReconnect, which has a data race of its own.
test: test-deps
	$(GOTEST) $(STATE_MACHINES:%=./%)
	all=$$(go list $(SLOWEST:%=./%) ./...) && $(RACETEST) $$(echo "$$all" | grep -v $(STATE_MACHINES:%=-e /%$$))
	$(GOTEST) -run '^TestNoRace' ./adapters/lanemill/...
	cd bench && $(RACETEST) ./...

# The long searches for a broken guarantee.
SEED ?= 1
SEEDS ?= 100000
FAULTS ?= 200
SOAK ?= 30m
FUZZTIME ?= 1m
TIMEOUT ?= 0
SEARCH = go test -count=1 -v -timeout $(TIMEOUT)

sim:
	$(SEARCH) ./broker/internal/sim -run Guarantees -sim.first $(SEED) -sim.seeds $(SEEDS)

power:
	$(SEARCH) ./broker -run 'APowerCut|ADiskError' -disk.all -disk.seed $(SEED)

faults: test-deps
	$(SEARCH) -tags faults ./integration/faults -run TestFaults -faults $(FAULTS) -seed $(SEED)

soak: test-deps
	$(SEARCH) -tags faults ./integration/faults -run TestSoak -soak $(SOAK)

# go test fuzzes one target at a time.
fuzz:
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=: read -r file target; do \
		echo "$${target#func }"; \
		go test "$${file%/*}" -run NONE -fuzz "^$${target#func }\$$" -fuzztime $(FUZZTIME); \
	done

mutants: test-deps
	$(SEARCH) -tags mutants ./integration/mutants

test-deps:
	@sh .ci/test-deps

lint: $(GOLANGCI_LINT) $(BUF)
	$(GOLANGCI_LINT) run ./...
	cd bench && ../$(GOLANGCI_LINT) run ./...
	$(BUF) lint

# Needs protoc, flake8 and mypy, which .ci/run installs.
lint-python:
	protoc -I proto --python_out=examples/python --pyi_out=examples/python proto/lanemq/v1/*.proto
	cd examples/python && /usr/bin/python3 -m flake8 && /usr/bin/python3 -m mypy *.py

compat: $(if $(RELEASED),$(APIDIFF) $(BUF))
	@APIDIFF=$(APIDIFF) BUF=$(BUF) .ci/compat '$(RELEASED)'

generate: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC)
	PATH="$(CURDIR)/$(dir $(PROTOC_GEN_GO)):$(CURDIR)/$(dir $(PROTOC_GEN_GO_GRPC)):$$PATH" $(BUF) generate

BENCH_PAGES = ../docs/benchmarks.md,../docs/scale.md,../docs/sizing.md

# Without ARGS it measures everything, and rewrites the figures in those pages. Paths are from bench/.
bench:
	cd bench && go run . $(or $(ARGS),-docs $(BENCH_PAGES) -plot ../docs/hot.svg)

$(GOLANGCI_LINT): PACKAGE = github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(BUF): PACKAGE = github.com/bufbuild/buf/cmd/buf
$(APIDIFF): PACKAGE = golang.org/x/exp/cmd/apidiff
$(PROTOC_GEN_GO): PACKAGE = google.golang.org/protobuf/cmd/protoc-gen-go
$(PROTOC_GEN_GO_GRPC): PACKAGE = google.golang.org/grpc/cmd/protoc-gen-go-grpc

$(GOLANGCI_LINT) $(BUF) $(APIDIFF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC):
	GOBIN="$(CURDIR)/$(@D)" go install $(PACKAGE)@$(lastword $(subst @, ,$(@D)))
