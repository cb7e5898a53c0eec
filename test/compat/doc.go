// Package compat compares the working tree with the release that hack/release names. Its tests
// need git and that commit, so they have a target of their own: make test-compat.
package compat
