.PHONY: test-opensearch

test-opensearch: ## Run the OpenSearch example against a real API server and a scripted OpenSearch
	assets=$$(hack/install control-plane) && KUBEBUILDER_ASSETS=$$assets \
		go test -tags opensearch -race -parallel 8 -timeout 20m ./examples/opensearch/test $(TESTFLAGS)
