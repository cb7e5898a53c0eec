.PHONY: test-helm test-helm-template

# helm/ is a module of its own. Its go.mod has the versions of hack/newest, so with that script's flags
# Kubernetes is not compiled again. For any other command: cd helm && ../hack/newest go build ./...

test-helm: ## Run the tests of the module helm against a real API server
	assets=$$(hack/install control-plane) && cd helm && \
		KUBEBUILDER_ASSETS=$$assets ../hack/newest go test -parallel 8 -timeout 20m $(PACKAGES) $(TESTFLAGS)

test-helm-template: ## Compare what each chart in a folder renders with the real helm's output (CHARTS=)
	@test -d '$(CHARTS)' || { echo 'Name a folder of charts: make $@ CHARTS=FOLDER' >&2; exit 2; }
	tools=$$(hack/install helm) && cd helm && PATH=$$tools:$$PATH CHARTS='$(abspath $(CHARTS))' \
		../hack/newest go test -tags published -count=1 -timeout 20m -run Published ./internal/chart $(TESTFLAGS)
