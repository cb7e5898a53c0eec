.PHONY: test-kubebuilder

# kubebuilder's projects use the newest controller-runtime, so this shares the cache of `make test-newest`.
test-kubebuilder: ## Scaffold projects with kubebuilder and the plugin, and run them (downloads modules; needs git and kubectl)
	assets=$$(hack/install control-plane) && tools=$$(hack/install kubebuilder) && \
		PATH=$$tools:$$assets:$$PATH KUBEBUILDER_ASSETS=$$assets \
		hack/newest go test -tags kubebuilder -count=1 -timeout 30m ./test/kubebuilder $(TESTFLAGS)
