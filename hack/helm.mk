.PHONY: test-helm

# helm/ is a module of its own. Its go.mod has the versions of hack/newest, so with that script's flags
# Kubernetes is not compiled again. For any other command: cd helm && ../hack/newest go build ./...

test-helm: ## Run the tests of the module helm against a real API server
	assets=$$(hack/install control-plane) && cd helm && \
		KUBEBUILDER_ASSETS=$$assets ../hack/newest go test -parallel 8 -timeout 20m $(PACKAGES) $(TESTFLAGS)
