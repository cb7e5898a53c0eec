.PHONY: test-newest

# go test also compiles the packages that have no tests.
test-newest: ## Compile everything and run the short tests on the newest supported controller-runtime
	@hack/newest go list -m sigs.k8s.io/controller-runtime k8s.io/client-go
	hack/newest go test -short $(PACKAGES) $(TESTFLAGS)
