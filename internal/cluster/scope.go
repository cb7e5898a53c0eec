package cluster

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// scope is what one informer asks the API server for. The zero value is everything.
type scope struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

// requires returns the one value that the scope allows a field, if there is one.
func (s scope) requires(field string) (value string) {
	if s.fields != nil {
		value, _ = s.fields.RequiresExactMatch(field)
	}
	return value
}

// within returns the scope with the selectors of another added.
func (s scope) within(outer scope) scope {
	if s.labels == nil {
		s.labels = outer.labels
	} else if outer.labels != nil {
		requirements, _ := outer.labels.Requirements()
		s.labels = s.labels.Add(requirements...)
	}
	if s.fields == nil {
		s.fields = outer.fields
	} else if outer.fields != nil && !outer.fields.Empty() {
		s.fields = fields.AndSelectors(s.fields, outer.fields)
	}
	return s
}

// selector describes what the scope asks of an object besides its namespace. It is empty if that is nothing.
func (s scope) selector() string {
	var terms []string
	if s.labels != nil && !s.labels.Empty() {
		terms = append(terms, s.labels.String())
	}
	if s.fields != nil && slices.ContainsFunc(s.fields.Requirements(), func(r fields.Requirement) bool { return r.Field != "metadata.namespace" }) {
		terms = append(terms, s.fields.String())
	}
	return strings.Join(terms, ",")
}

// scopeIn returns the one of a cache's scopes that has a namespace. If they are not known, it is taken to have everything.
func scopeIn(scopes []scope, namespace string) (_ scope, found bool) {
	i, found := slices.BinarySearchFunc(scopes, namespace, func(s scope, namespace string) int { return cmp.Compare(s.namespace, namespace) })
	switch {
	case found:
		return scopes[i], true
	case len(scopes) == 0:
		return scope{}, true
	}
	return scopes[0], scopes[0].namespace == ""
}
