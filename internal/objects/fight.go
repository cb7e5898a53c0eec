package objects

import (
	"fmt"
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/matcher"
)

const (
	// The same repair is made this often at full speed. After that it is a fight.
	quickRepairs = 4
	// A fight is over when it has been quiet for this long.
	fightEndsAfter = time.Minute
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

// causeOf says why an object that does not match is about to be written.
func (w *work) causeOf(v matcher.Verdict, it *item, live client.Object) cause {
	touched := it.seen != 0 && it.seen != content.HashVersions(0, live)
	switch {
	case v.Changed && touched && w.desire.SameCause:
		return cause{unstable: true}
	case v.Changed:
		return cause{}
	case len(v.Drift) > 0:
		return cause{field: v.Drift[0].Path, manager: v.Drift[0].Manager}
	}
	return cause{unknown: v.Unknown && touched}
}

// withChangedField fills in the field from what the write changed, if the verdict could not.
func (c cause) withChangedField(before, after client.Object, compare func(before, after map[string]any) string) cause {
	if !c.unstable && !c.unknown {
		return c
	}
	whole := func(obj client.Object) map[string]any {
		fields, _ := content.Unstructured(obj) // it has just been decoded
		fields = maps.Clone(fields)
		for _, key := range []string{"apiVersion", "kind", "metadata", "status"} {
			delete(fields, key)
		}
		return fields
	}
	if c.field = compare(whole(before), whole(after)); c.field == "" {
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
	return f != nil && why != (cause{}) && f.same(why) && now.Sub(f.next) < fightEndsAfter
}

// renamed carries a fight over to an object's new name, which may be its cause.
func (f *fight) renamed() *fight {
	if f == nil {
		return &fight{}
	}
	return f
}

// avoidFight returns a Wait if the write would only prolong a fight.
func (w *work) avoidFight(key client.ObjectKey, why cause) error {
	it := w.item(key)
	if !it.fight.continuedBy(why, w.pass.now()) || it.fight.writes < quickRepairs {
		return nil
	}
	if !it.fight.warned {
		warned := *it.fight
		warned.warned, it.fight = true, &warned
		w.warn("Contested", fmt.Sprintf("%s: %v", w.part.Name, w.about(key, warned.wait())))
	}
	return w.backOff(it.fight)
}

// backOff returns a Wait while a fight is backing off. It does so after a repair
// too, so that status does not flap with every round.
func (w *work) backOff(f *fight) error {
	if f == nil || !f.warned {
		return nil
	}
	left := f.next.Sub(w.pass.now())
	if left <= 0 {
		return nil
	}
	w.result.recheck(left)
	return f.wait()
}

func (f *fight) wait() error {
	return report.WaitForEvent("%s, again and again; backing off", f.cause)
}

// contested reports whether the last write of an object was a round of a fight that has been warned of.
func (w *work) contested(key client.ObjectKey) bool {
	f := w.item(key).fight
	return f != nil && f.warned
}

// countWrite notes a write. It returns the drift to report, which a fight's rounds are not.
func (w *work) countWrite(key client.ObjectKey, why cause) (drift string) {
	it, now := w.item(key), w.pass.now()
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
		f.next = now.Add(w.pass.Backoff(f.writes - quickRepairs))
	}
	it.fight = &f
	if why.unstable || f.warned {
		return ""
	}
	return why.String()
}
