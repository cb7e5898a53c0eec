// Package test runs the operator against a real control plane and a scripted OpenSearch. That takes minutes, so
// all but the tests of its manifests are behind the build tag opensearch: run `make test-opensearch`.
package test
