.PHONY: test-manifests

test-manifests: ## Run published manifests: FOLDER has a folder of YAML for each project
	assets=$$(hack/install control-plane) && KUBEBUILDER_ASSETS=$$assets \
		go test -tags published -count=1 -timeout 30m -v ./test/published -folder '$(abspath $(FOLDER))' $(TESTFLAGS)
