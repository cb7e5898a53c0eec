package controller

import (
	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// polled is a kind of dependent of our own: a step that talks to OpenSearch. Unlike a
// Value it gives its result even while it waits or fails, so what only uses it goes on
// when the cluster is down.
type polled[T any] struct {
	// Look changes nothing. Act may, so it is left out of a plan and while the resource is paused.
	// With an Act, a Look that waits says that a change is due, for which a rollout wants a slot.
	Look, Act func(*dependent.Scope, *v1alpha1.OpenSearch) (T, error)
	dependent.Options
}

func (p *polled[T]) Get(s *dependent.Scope) T {
	result, _ := dependent.Provided[T](s, p)
	return result
}

func (p *polled[T]) Declare(site *dependent.Site) (_ dependent.Declaration[*v1alpha1.OpenSearch], err error) {
	if p.Act == nil { // or a cluster that is red would ask for a slot
		err = dependent.DeclareTraits(site, dependent.Traits[*v1alpha1.OpenSearch]{Self: p, ReadOnly: true})
	}
	return dependent.Declaration[*v1alpha1.OpenSearch]{Options: p.Options}, err
}

func (p *polled[T]) Converge(s *dependent.Scope, search *v1alpha1.OpenSearch) error {
	if p.Act == nil || s.DryRun() {
		return p.Inspect(s, search)
	}
	result, err := p.Act(s, search)
	dependent.Provide(s, result)
	return err
}

func (p *polled[T]) Inspect(s *dependent.Scope, search *v1alpha1.OpenSearch) error {
	_, err := dependent.Observe(s, func() (struct{}, error) {
		result, err := p.Look(s, search)
		dependent.Provide(s, result) // here, since Observe drops a result that comes with an error
		return struct{}{}, err
	})
	return err
}

func (p *polled[T]) Remove(*dependent.Scope, *v1alpha1.OpenSearch) error { return nil }
