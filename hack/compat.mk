.PHONY: api-check test-compat

# Both compare the working tree with the commit that hack/release names.
# That commit needs controller-runtime 0.25, so it shares the cache of `make test-newest`.

api-check: ## Fail if the exported API breaks a program that was written for the release
	go -C tools/apicheck build -o "$$PWD/bin/apicheck" .
	release=$$(hack/release) && hack/newest bin/apicheck "$$release" "$$PWD" "$$PWD/bin/newest.mod"
	tools=$$(hack/install golangci-lint) && cd tools/apicheck && "$$tools/golangci-lint" run --allow-parallel-runners ./...

# The operators are separate programs. The working tree's shares the cache of `make build`, and so takes no flags but GOFLAGS.
test-compat: ## Hand a cluster from the release to this code and back; compare the examples' CRDs and flags
	hack/release >/dev/null && assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go test -tags compat -count=1 -timeout 10m ./test/compat $(TESTFLAGS)
