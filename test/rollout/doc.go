// Package rollout tests workflow.Each and workflow.Rollout against a real API server, under a manager.
// "make test" has a small fleet and a short list, and "make test-large" the full sizes.
package rollout
