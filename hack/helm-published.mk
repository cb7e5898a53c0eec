.PHONY: test-helm-published

# CHARTS has one folder for each chart: podinfo, ingress-nginx, cert-manager and harbor.
test-helm-published: ## Run published charts as operators, and take them over from the real helm (CHARTS=)
	@test -d '$(CHARTS)' || { echo 'Name a folder of charts: make $@ CHARTS=FOLDER' >&2; exit 2; }
	assets=$$(hack/install control-plane) && tools=$$(hack/install helm) && cd helm && \
		KUBEBUILDER_ASSETS=$$assets PATH=$$tools:$$PATH CHARTS='$(abspath $(CHARTS))' \
		../hack/newest go test -tags published -count=1 -timeout 30m -run Published -v . $(TESTFLAGS)
