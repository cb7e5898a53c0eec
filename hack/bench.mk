.PHONY: bench bench-check

# docs/performance.md explains these.
PART ?= .
PEERS ?= .
SHRINK ?= 1
ROUNDS ?= 3
KEEP ?= false

bench: ## Measure Espalier beside other ways to write an operator (PART=, PEERS=, SHRINK=, ROUNDS=, KEEP=true)
	@go -C test/bench build -o ../../bin/bench/bench .
	@assets=$$(hack/install control-plane) && KUBEBUILDER_ASSETS=$$assets \
		bin/bench/bench -out bin/bench -part '$(PART)' -peers '$(PEERS)' -shrink $(SHRINK) -rounds $(ROUNDS) -keep=$(KEEP)
	@[ '$(PART)' != . ] || $(MAKE) --no-print-directory bench-helm

# The first line checks the module's own go.mod and go.sum. The rest share the library's caches, for
# which the linter must also run from this folder.
bench-check: ## Vet, lint and test the module of the benchmark
	go -C test/bench list -deps -test ./... >/dev/null
	tools=$$(hack/install golangci-lint) && GOWORK=$$(hack/workspace) && export GOWORK && \
		go vet ./test/bench/... && "$$tools/golangci-lint" run ./test/bench/... && go test -vet=off ./test/bench/...
