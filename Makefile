# Needs only Go and make. Other programs are installed into bin/ on first use, by hack/install.

# Narrows a test target, as in: make test PACKAGES=./matcher/... TESTFLAGS='-run Secret -v'
PACKAGES ?= ./...
TESTFLAGS ?=

.DEFAULT_GOAL := help
.PHONY: help build vet lint generate control-plane test test-short test-versions cluster cluster-stop clean

include $(wildcard hack/*.mk)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Compile every package
	go build ./...

vet: ## Run go vet, on the suites behind build tags too
	go vet -tags 'compat e2e install kubebuilder monitoring opensearch postgres published tutorial' ./...

lint: ## Run golangci-lint, on the tests too
	tools=$$(hack/install golangci-lint) && "$$tools/golangci-lint" run $(PACKAGES)

generate: ## Write the deep copies and CRDs of the examples and tests
	hack/generate

control-plane: ## Install etcd, kube-apiserver and kube-controller-manager, and print their folder
	@hack/install control-plane

test: ## Run the tests against a real API server, with the race detector
	assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go test -race -parallel 8 -timeout 20m $(PACKAGES) $(TESTFLAGS)

test-short: ## Run the tests that need no server
	go test -short $(PACKAGES) $(TESTFLAGS)

test-versions: PACKAGES = ./test/matching/...
test-versions: ## Run the matching tests on Kubernetes 1.30, 1.34 and 1.37 (needs micromamba)
	@for source in 'kubernetes-from-conda 1.30.3' 'kubernetes-from-conda 1.34.3' kubernetes-from-source; do \
		assets=$$(hack/install $$source) && "$$assets/kube-apiserver" --version && \
		KUBEBUILDER_ASSETS=$$assets go test -count=1 -timeout 20m $(PACKAGES) $(TESTFLAGS) || exit; \
	done

cluster: ## Leave a local cluster running, with the examples' CRDs, and print its kubeconfig
	@hack/cluster start

cluster-stop: ## Stop that cluster and discard its data
	@hack/cluster stop

clean: cluster-stop ## Remove everything that was installed into bin/
	rm -rf bin
