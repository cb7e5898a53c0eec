package owned

import (
	"fmt"
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/matcher"
)

const (
	// The same repair is made this often at full speed. After that it is a fight.
	quickRepairs = 4
	// A fight is over when it has been quiet for this long.
	peaceAfter = time.Minute
)

// cause is why an object is written although its inputs have not changed. The
// zero value means that they have.
type cause struct {
	field, manager string
	unstable       bool // Desired gave something new
	deleted        bool
	unknown        bool // the cache has stripped the fields' owners
}

// fight counts the writes of one object for one cause. It is replaced, never changed.
type fight struct {
	cause
	writes int
	next   time.Time // the earliest time of the next write
	warned bool
}

func (r *run) causeOf(v matcher.Verdict, it *item, live client.Object) cause {
	touched := it.seen != 0 && it.seen != pass.HashVersions(0, live)
	switch {
	case v.Changed && touched && r.step.SameCause():
		return cause{unstable: true}
	case v.Changed:
		return cause{}
	case len(v.Drift) > 0:
		return cause{field: v.Drift[0].Path, manager: v.Drift[0].Manager}
	}
	return cause{unknown: v.Unknown && touched}
}

// seenIn fills in the field from what the write changed, if the verdict could not.
func (c cause) seenIn(before, after client.Object, compare func(before, after map[string]any) string) cause {
	if !c.unstable && !c.unknown {
		return c
	}
	content := func(obj client.Object) map[string]any {
		fields, _ := kinds.Content(obj) // it has just been decoded
		fields = maps.Clone(fields)
		for _, key := range []string{"apiVersion", "kind", "metadata", "status"} {
			delete(fields, key)
		}
		return fields
	}
	if c.field = compare(content(before), content(after)); c.field == "" {
		c.field = "metadata"
	}
	return c
}

func (c cause) same(other cause) bool {
	if c.unstable || c.unknown {
		return c.unstable == other.unstable && c.unknown == other.unknown
	}
	return c.deleted == other.deleted && c.field == other.field
}

func (c cause) String() string {
	switch {
	case c.deleted:
		return "it was deleted"
	case c.unstable:
		return fmt.Sprintf("Desired gave another %s for the same inputs", c.field)
	case c.manager != "":
		return fmt.Sprintf("%s was changed by %s", c.field, c.manager)
	}
	return c.field + " was changed"
}

func (f *fight) continuedBy(why cause, now time.Time) bool {
	return f != nil && why != (cause{}) && f.same(why) && now.Sub(f.next) < peaceAfter
}

// renamed carries a fight over to an object's new name, which may be its cause.
func (f *fight) renamed() *fight {
	if f == nil {
		return &fight{}
	}
	return f
}

// holdFire returns a Wait if the write would only prolong a fight.
func (r *run) holdFire(key client.ObjectKey, why cause) error {
	it := r.item(key)
	if !it.fight.continuedBy(why, r.step.Now()) || it.fight.writes < quickRepairs {
		return nil
	}
	if !it.fight.warned {
		warned := *it.fight
		warned.warned, it.fight = true, &warned
		r.step.Warn("Contested", fmt.Sprintf("%s: %v", r.step.Name(), About(r.store, key, warned.wait())))
	}
	return it.fight.truce(r.step)
}

// truce returns a Wait while a fight is backing off. It does so after a repair
// too, so that status does not flap with every round.
func (f *fight) truce(s *pass.Step) error {
	if f == nil || !f.warned || !s.Now().Before(f.next) {
		return nil
	}
	s.RecheckAfter(f.next.Sub(s.Now()))
	return f.wait()
}

func (f *fight) wait() error {
	return &pass.Wait{Reason: fmt.Sprintf("%s, again and again; backing off", f.cause), Watched: true}
}

// count notes a write. It returns the drift to report, which a fight's rounds are not.
func (r *run) count(key client.ObjectKey, why cause) (drift string) {
	it, now := r.item(key), r.step.Now()
	if why == (cause{}) {
		it.fight = nil
		return ""
	}
	f := fight{cause: why}
	if it.fight.continuedBy(why, now) {
		f = *it.fight
	}
	f.writes++
	if f.next = now; f.writes >= quickRepairs {
		f.next = now.Add(r.step.Backoff(f.writes - quickRepairs))
	}
	it.fight = &f
	if why.unstable || f.warned {
		return ""
	}
	return why.String()
}
