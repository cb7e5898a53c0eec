package dependent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// Traits describes a kind that works in steps, as [External] and [Task] do.
//
// Such a kind promises to run all slow code through [Call] or [Observe], and to make every change
// through [Scope.Act], a [State] or one of its Parts. In return its methods have no deadline of
// their own, and they run in a plan, which can then show what they would do.
type Traits[P client.Object] struct {
	// Self is the dependent that makes the promise. It is required. A struct that
	// embeds it has made none, so the methods that it overrides are guarded as a whole.
	Self Dependent[P]
	// ReadOnly says that it changes nothing, so there is nothing to hold.
	ReadOnly bool
	// Stateful says that it has a [State]. It must then be given its name by a tag.
	Stateful bool
	// Finalizes says that it calls [Scope.Finalize].
	Finalizes bool
	// Container keeps it for as long as a dependent below it is retained.
	Container bool
	// Parts are the Objects and Sets that it runs by calling their methods, at most one for each
	// kind. They share its name, switches and Retain; their own When, Hold and Options are not used.
	// Their objects are watched, protected and pruned for it, and are not its value.
	// A [Manifests] may be a part too, if it is the only one.
	Parts []Dependent[P]
	// Exists reports whether Remove has anything to do, apart from the objects of Parts. It must
	// be quick. Nil means that it has not.
	Exists func(*Scope, P) (bool, error)
	// Prune removes what the dependent made before and no longer wants, after [Scope.NeedsPruning].
	// It is called once the dependent is ready and its descendants have been written.
	Prune func(*Scope, P) error
	// RunsOnce says that the dependent is work that runs to completion, and is never rewritten.
	// Its leftovers are then pruned at once, and those of its ancestors only when it is ready.
	RunsOnce bool
	// TakeOver fills in the [State] from what an earlier operator has left. It is called before any
	// When or Hold counts: once after each start of the operator, and whenever the State is empty.
	// It gets the primary with its status, and reads ancestors as the pass has found them.
	// fromAnother is true if the primary shows that another operator has handled it since this workflow
	// did. While it returns an error, the whole workflow is held.
	TakeOver func(s *Scope, primary P, fromAnother bool) error
}

// DeclareTraits is for the Declare of a kind that works in steps.
func DeclareTraits[P client.Object](site *Site, traits Traits[P]) error {
	if traits.Self == nil {
		return errors.New("declares traits with no Self")
	}
	declared := pass.Traits{
		Self: traits.Self, ReadOnly: traits.ReadOnly, Stateful: traits.Stateful, Container: traits.Container, Finalizes: traits.Finalizes,
	}
	if traits.TakeOver != nil {
		declared.TakeOver = func(s *pass.Scope, primary client.Object, fromAnother bool) error {
			return traits.TakeOver(scopeOf(s), primary.(P), fromAnother)
		}
	}
	prunes, err := declareParts(site.inner(), traits.Parts, &declared)
	if traits.Prune != nil {
		declared.Pruning, prunes = engine.AfterSuccessor, append(prunes, func(s *pass.Scope) error {
			if retained, _, err := s.Retained(); retained || err != nil {
				return err
			}
			return traits.Prune(scopeOf(s), s.Primary().(P))
		})
	}
	if traits.RunsOnce {
		declared.Pruning, declared.Judge = engine.AtOnce, nil // work that is under way is not broken
	}
	if prunes != nil {
		declared.Prune = func(s *pass.Scope) error {
			errs := make([]error, len(prunes))
			for i, prune := range prunes {
				errs[i] = prune(s)
			}
			return report.Summarize(errs)
		}
	}
	declared.Exists = func(s *pass.Scope) (bool, error) {
		if s.HasObjects() || traits.Exists == nil {
			return s.HasObjects(), nil
		}
		return traits.Exists(scopeOf(s), s.Primary().(P))
	}
	site.inner().Declare(declared)
	return err
}

// declareParts adds the objects of the parts to the site, and returns how each is pruned.
func declareParts[P client.Object](site *pass.Site, dependents []Dependent[P], whole *pass.Traits) (prunes []pass.Method, _ error) {
	var errs []error
	var seen []client.Object
	stores := whole.Stateful
	if dependents != nil {
		whole.Pruning = engine.AfterDescendants
	}
	for i, d := range dependents {
		own := pass.NewSite(site.Managers(), site.Name(), site.Each())
		declaration, err := d.Declare((*Site)(own))
		traits, parts, _ := own.Declared()
		mixed := traits.Mixed != nil && !traits.Mixed.Inner
		if !mixed && (len(parts) != 1 || !parts[0].Owns || parts[0].Inner) || traits.Self != any(d) {
			errs = append(errs, fmt.Errorf("has a %T as part %d, which is no Object or Set, and no Manifests", d, i))
			continue
		}
		part, _ := first(parts)
		switch {
		case err != nil:
			errs = append(errs, fmt.Errorf("has a part that %w", err))
		case mixed && len(dependents) > 1:
			errs = append(errs, errors.New("has a Manifests beside another part; have its Desired return those objects too"))
		case mixed:
		case slices.ContainsFunc(seen, func(other client.Object) bool { return kinds.SameKind(other, part.Prototype) }):
			errs = append(errs, errors.New("has two parts of one kind; use one Set"))
		case part.Stores && stores:
			errs = append(errs, fmt.Errorf("has state already, so its part %d can be neither created only once nor a Job, unless it sets Regenerate", i))
		}
		if part.Inner, part.NeedsRetain = true, declaration.Retain != nil; mixed {
			whole.Mixed, traits.Mixed.Inner = traits.Mixed, true
		} else {
			site.Add(part)
			seen = append(seen, part.Prototype)
		}
		stores, prunes = stores || part.Stores, append(prunes, traits.Prune)
		whole.Container, whole.Finalizes = whole.Container || traits.Container, whole.Finalizes || traits.Finalizes
		whole.Pruning = min(whole.Pruning, traits.Pruning)
		earlier := whole.Judge
		if whole.Judge = traits.Judge; earlier != nil {
			whole.Judge = func(s *pass.Scope) error { return cmp.Or(earlier(s), traits.Judge(s)) }
		}
	}
	return prunes, errors.Join(errs...)
}
