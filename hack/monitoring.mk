.PHONY: test-monitoring

test-monitoring: ## Test the alert rules and the dashboard on a real Prometheus (needs Linux)
	assets=$$(hack/install control-plane) && prometheus=$$(hack/install prometheus) && "$$prometheus/prometheus" --version && \
		KUBEBUILDER_ASSETS=$$assets PROMETHEUS_BIN=$$prometheus \
		go test -tags monitoring -count=1 -parallel 8 -timeout 10m ./test/monitoring $(TESTFLAGS)
