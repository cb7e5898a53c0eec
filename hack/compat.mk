.PHONY: api-check test-compat

# Both compare the working tree with the commit that hack/release names.

api-check: ## Fail if the exported API breaks a program that was written for the release
	release=$$(hack/release) && go -C tools/apicheck run . "$$release" "$$PWD"
	tools=$$(hack/install golangci-lint) && cd tools/apicheck && "$$tools/golangci-lint" run ./...

# The operators are separate programs. They share the cache of `make build`, and so take no flags but GOFLAGS.
test-compat: ## Hand a cluster from the release to this code and back; compare the examples' CRDs and flags
	hack/release >/dev/null && assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go test -tags compat -count=1 -timeout 10m ./test/compat $(TESTFLAGS)
