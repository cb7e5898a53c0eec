// Package monitoring tests the alert rules and the dashboard in monitoring/ on a real Prometheus,
// which scrapes an operator on a real API server. Run it with `make test-monitoring`.
//
// A minute of the rules is a second here. Nothing else in them is changed, and promtool tests them as they are.
package monitoring
