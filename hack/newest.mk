.PHONY: test-newest

# The suites under test/ need a server for nearly all that they do, and each would cost a link.
test-newest: PACKAGES = ./dependent/... ./eventsource/... ./examples/... ./internal/... ./matcher/... ./workflow/...
test-newest: ## Compile everything and run the short tests on the newest supported controller-runtime
	@hack/newest go list -m sigs.k8s.io/controller-runtime k8s.io/client-go
	hack/newest go build ./...
	hack/newest go test -short $(PACKAGES) $(TESTFLAGS)
