.PHONY: test-helm helm-check test-helm-template test-helm-install helm-require helm-require-check bench-helm

# helm/ is a module of its own. Its go.mod has the versions of hack/newest, so with that script's flags
# Kubernetes is not compiled again. For any other command: cd helm && ../hack/newest go build ./...

test-helm: ## Run the tests of the module helm against a real API server
	assets=$$(hack/install control-plane) && cd helm && \
		KUBEBUILDER_ASSETS=$$assets ../hack/newest go test -parallel 8 -timeout 20m $(PACKAGES) $(TESTFLAGS)

# The first line checks the module's own go.mod and go.sum. The rest share the library's caches, as bench-check does,
# and so also its race detector in CI. test-helm has none, so the quick tests that run concurrently are repeated here.
helm-check: ## Vet and lint the module helm, and run a few quick tests
	go -C helm list -tags published -deps -test ./... >/dev/null
	tools=$$(hack/install golangci-lint) && GOWORK=$$(hack/workspace) && export GOWORK && \
		go vet -tags published ./helm/... && "$$tools/golangci-lint" run --allow-parallel-runners ./helm/... && \
		go test -vet=off -short ./helm && go test -vet=off -run ShareNothing ./helm/internal/chart

test-helm-template: ## Compare what each chart in a folder renders with the real helm's output (CHARTS=)
	@test -d '$(CHARTS)' || { echo 'Name a folder of charts: make $@ CHARTS=FOLDER' >&2; exit 2; }
	tools=$$(hack/install helm) && cd helm && PATH=$$tools:$$PATH CHARTS='$(abspath $(CHARTS))' \
		../hack/newest go test -tags published -count=1 -timeout 20m -run Published ./internal/chart $(TESTFLAGS)

test-helm-install: ## Install the module helm outside the checkout, and run its example (downloads modules; needs git and kubectl)
	assets=$$(hack/install control-plane) && \
		PATH=$$assets:$$PATH KUBEBUILDER_ASSETS=$$assets go test -tags install -count=1 -timeout 30m ./test/install $(TESTFLAGS)

# Go ignores the replace in helm/go.mod for its users, who get the version that it requires.
helm-require: ## Have the module helm require the library of this commit, which must be one that stays on main
	go -C helm mod edit -require=github.com/espalier/espalier@$$(TZ=UTC0 git show --no-patch --abbrev=12 \
		--date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h)

helm-require-check: ## Fail if the module helm does not build against the commit that it requires
	hack/helm-required

bench-helm: ## Measure a chart beside an operator that renders and applies it in every pass (ROUNDS=)
	assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go -C helm test -run '^$$' -bench . -count=$$(($(ROUNDS) + 2)) -benchtime 1x -timeout 30m ./internal/bench
