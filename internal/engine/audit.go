package engine

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/utils/dump"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
)

// Audit has a pass check the author's functions for what it otherwise takes on
// trust. It is for the test kit.
type Audit struct {
	// Repeats is how often a Desired is called again to see whether it is stable.
	Repeats int
	// MayVary names the dependents whose Desired need not be, and MayChange those that may change what is shared.
	MayVary, MayChange map[string]bool
	// Report is told of each breach, from any goroutine.
	Report func(breach string)
}

type auditKey struct{}

// WithAudit returns a context whose passes are audited.
func WithAudit(ctx context.Context, audit *Audit) context.Context {
	return context.WithValue(ctx, auditKey{}, audit)
}

func auditFrom(ctx context.Context) *Audit {
	audit, _ := ctx.Value(auditKey{}).(*Audit)
	return audit
}

type callerKey struct{}

// Caller names the node whose function was given the context, in an audited pass.
func Caller(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

// Repeats says how often to call Desired again, and whom to tell of a path at which it then differs.
func (r *Run) Repeats() (times int, unstable func(path string)) {
	audit := r.pass.audit
	if audit == nil || r.node.Volatile || r.among(audit.MayVary) {
		return 0, nil
	}
	return audit.Repeats, func(path string) {
		audit.Report(fmt.Sprintf("%s: Desired is unstable: %s differs between two calls with the same inputs", r.Name, path))
	}
}

// Share hands a read-only value to the author's function. An audit copies objects,
// so that a breach is charged to the right node and harms no other.
func Share[V any](r *Run, what string, value V) V {
	if r.pass.audit == nil {
		return value
	}
	defer r.Lock()()
	watch := func(original client.Object) client.Object {
		copied := original.DeepCopyObject().(client.Object)
		r.audited = append(r.audited, func() string {
			if reflect.DeepEqual(original, copied) { // far cheaper than finding no path
				return ""
			}
			before, _ := content.Unstructured(original)
			after, _ := content.Unstructured(copied)
			if path := content.FirstDifference(before, after); path != "" {
				return path + " of " + what
			}
			return ""
		})
		return copied
	}
	switch v := any(value).(type) {
	case client.Object:
		if !reflect.ValueOf(v).IsZero() {
			return watch(v).(V)
		}
	case []client.Object:
		copies := make([]client.Object, len(v))
		for i := range v {
			copies[i] = watch(v[i])
		}
		return any(copies).(V)
	}
	before := dump.ForHash(value)
	r.audited = append(r.audited, func() string {
		if dump.ForHash(value) != before {
			return what
		}
		return ""
	})
	return value
}

// checkAudited reports what the function that has just returned changed.
func (r *Run) checkAudited(function string) {
	if r.audited == nil {
		return
	}
	r.audited = slices.DeleteFunc(r.audited, func(check func() string) bool {
		changed := check()
		if changed != "" && !r.among(r.pass.audit.MayChange) {
			r.pass.audit.Report(fmt.Sprintf("%s: %s changed %s, which is shared and read-only", r.Name, function, changed))
		}
		return changed != ""
	})
	r.audited = r.audited[:min(1, len(r.audited))] // later calls get the same primary, and their own values
}

func (r *Run) among(names map[string]bool) bool { return names[r.pass.nodes[r.node.declared].Name] }
