package dependent

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Value is something computed that other dependents read, or a check that they
// wait for. Those that read it run again only when the result differs.
type Value[P client.Object, T any] struct {
	// Compute is a pure function of the primary and of ancestors. It is required.
	Compute func(*Scope, P) (T, error)
	// When is as in [Object]. False removes what depends on the value.
	When func(P) (bool, error)
	Options
}

// Get returns the value. It fails the caller if the value is switched off.
func (v *Value[P, T]) Get(s *Scope) T { return Required[T, P](s, v) }

// Lookup returns a value that may be switched off.
func (v *Value[P, T]) Lookup(s *Scope) (T, bool) { return Provided[T, P](s, v) }

// Declare implements [Dependent].
func (v *Value[P, T]) Declare(site *Site) (_ Declaration[P], err error) {
	if v.Compute == nil {
		err = errors.New("has no Compute")
	}
	err = errors.Join(err, DeclareTraits(site, Traits[P]{Self: v, ReadOnly: true}))
	return Declaration[P]{When: v.When, Options: v.Options}, err
}

// Converge implements [Dependent].
func (v *Value[P, T]) Converge(s *Scope, primary P) error {
	value, err := Call(s, "Compute", func() (T, error) { return v.Compute(s, primary) })
	if err == nil {
		Provide(s, value)
	}
	return err
}

// Inspect implements [Dependent].
func (v *Value[P, T]) Inspect(s *Scope, primary P) error { return v.Converge(s, primary) }

// Remove implements [Dependent]. There is nothing to remove.
func (v *Value[P, T]) Remove(*Scope, P) error { return nil }
