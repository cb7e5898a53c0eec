# Empty means a new seed for each run. A failure prints the one that it had.
SEED ?=
# There is a round for every 500 faults, and each round has every act.
FAULTS ?= 10000
ACTS ?= $$(($(FAULTS) / 10))

.PHONY: soak soak-secrets

soak: ## Run an operator under 10,000 random faults and 1,000 acts of users, for some minutes (SEED=n FAULTS=n ACTS=n)
	assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go test ./test/soak -count=1 -v -timeout 1h -run TestSoak $(TESTFLAGS) \
		-seed $(or $(SEED),0) -faults $(FAULTS) -acts $(ACTS)

soak-secrets: ## Run an operator with narrowed caches beside 20,000 unrelated Secrets
	assets=$$(hack/install control-plane) && \
		KUBEBUILDER_ASSETS=$$assets go test ./test/faults -count=1 -v -timeout 20m -run TestFault24 $(TESTFLAGS) -secrets 20000
