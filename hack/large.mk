.PHONY: test-large

test-large: ## Run some tests at sizes that are too slow for `make test`
	export KUBEBUILDER_ASSETS && KUBEBUILDER_ASSETS=$$(hack/install control-plane) && \
		go test -count=1 ./test/soak -run NothingRemains -visitors 1000 && \
		go test -count=1 ./test/faults -run LargeCreateOnce -once 1000 && \
		go test -count=1 ./test/cli -run PlanEquals -seeds 24 && \
		go test -count=1 ./test/matching -run Verdict -rounds 100 && \
		go test -count=1 ./test/matching -lean && \
		go test -count=1 ./test/rollout -run 'TwoOfAFleet|EditOfOneItem' -primaries 200 -items 1000 && \
		go test -count=1 ./workflow -run NoHistory -histories 100
