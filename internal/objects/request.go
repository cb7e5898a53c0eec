package objects

import (
	"cmp"
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
)

// Request is the input of an operation on one part. Its functions call the author's, and have been guarded.
type Request struct {
	// Context is for the requests. It is the pass's, with the span of the node.
	Context context.Context
	// Part is [AllKinds] for all the objects of a mixed Node.
	Part, Node int
	Policy
	// Deciders is nil unless the node is mixed.
	Deciders *Deciders
	// State is where the part's node stores things on the primary.
	State *primary.Entry
	// Since is the last moment at which the caller did something that took time.
	Since primary.Moment
	// Peek asks for the objects alone, beside whatever else is being done for the part.
	Peek bool
	// Earlier makes a Peek include the objects that have yet to be taken over.
	Earlier bool
	// Held leaves as much untouched as is safe.
	Held bool
	// SeesRemovals is true if a function of the author's sees each object go. They then go one after another.
	SeesRemovals bool
	// Retries counts the retries that the last error has had.
	Retries int
	// Rivals lists the nodes that may want what is removed.
	Rivals []int

	Gate Gate

	// Desired is given the objects that it may build on.
	Desired  func(current []client.Object) (Desire, error)
	Retained func() (retained, stated bool, err error)
	// These may be nil. BeforeRemove holds an object's removal back until it returns nil.
	Ready, BeforeRemove func(client.Object) error
	Optional            func() (bool, error)
	// Repeats is how often Desired is called again, and Unstable what is told if it differs.
	Repeats  int
	Unstable func(path string)
}

// Gate says whether a change may be made now. If not, its error stands for the object.
type Gate interface {
	// Admit is for a change of what is desired, and for a removal. works judges the object as it is, and may be nil.
	Admit(works func() error) (admitted bool, _ error)
	// AdmitAtOnce is for a creation.
	AdmitAtOnce() error
}

// Desire is one answer of the author's.
type Desire struct {
	Objects     []client.Object
	InitialOnly []string
	// ReadCurrent is true if the answer goes by the current objects.
	ReadCurrent bool
	// SameCause is true if the inputs are those of the last answer. SameKnownCause
	// is the same for just those that can be compared.
	SameCause, SameKnownCause bool
}

// Result is what work on a part has done and found, besides its error.
type Result struct {
	Changes   []report.Change
	Warnings  []report.Warning
	MatchHits int
	// Rendered has the desired objects, without our marks, if the cluster is offline.
	Rendered []*unstructured.Unstructured

	// Written is true if descendants can read the objects. Those are Objects, or if that
	// is nil, what [Pass.Wanted] gives. Version changes when they do.
	Written bool
	Objects []client.Object
	Version uint64

	// Listed is true if it is known whether there are Leftovers to prune.
	Listed, Leftovers bool
	// Missing is true if the objects, or their kind, do not exist.
	Missing bool
	// Retained is true if an object stays for that reason, and Left names those that stay for another.
	Retained bool
	Left     string
	// Unwatched is true if only an informer would say when to try again, and Unsettled if the
	// outcome depends on other nodes.
	Unwatched, Unsettled bool
	// Unknown is true if a dry run has had to leave some objects out.
	Unknown bool
	// NewKinds is true if nothing was done, because the pass must first be expanded for kinds that Desired has returned.
	NewKinds     bool
	RecheckAfter time.Duration
	ReapplyAt    time.Time
}

// Operation is one of the things that can be asked for a part, or for all the parts of a mixed node.
type Operation struct {
	do      func(*work) error
	doMixed func(*mixedWork) error
}

// The operations. Their methods document them.
var (
	Converge    = Operation{(*work).convergeAll, (*mixedWork).converge}
	Inspect     = Operation{(*work).inspect, (*mixedWork).inspect}
	FindSurplus = Operation{(*work).findSurplus, (*mixedWork).findSurplus}
	Judge       = Operation{(*work).judgeOwn, (*mixedWork).judge}
	Prune       = Operation{(*work).prune, (*mixedWork).prune}
	Remove      = Operation{(*work).removeAll, (*mixedWork).removeAll}
	Protect     = Operation{(*work).protectAll, (*mixedWork).protect}
)

// The operations on a part whose objects are someone else's, and have only some fields of ours.
var (
	Patch          = Operation{do: (*work).patchAll}
	InspectTargets = Operation{do: (*work).inspectTargets}
	PruneTargets   = Operation{do: (*work).pruneTargets}
	Withdraw       = Operation{do: (*work).withdrawAll}
)

// add takes in what was done for a part.
func (r *Result) add(part *Result) {
	r.Changes = append(r.Changes, part.Changes...)
	r.Warnings = append(r.Warnings, part.Warnings...)
	r.Rendered = append(r.Rendered, part.Rendered...)
	r.MatchHits += part.MatchHits
	r.Listed, r.Leftovers, r.Retained = r.Listed || part.Listed, r.Leftovers || part.Leftovers, r.Retained || part.Retained
	r.Unwatched, r.Unsettled = r.Unwatched || part.Unwatched, r.Unsettled || part.Unsettled
	r.Left = strings.Trim(r.Left+"; "+part.Left, "; ")
	r.recheck(part.RecheckAfter)
	if r.ReapplyAt.IsZero() || !part.ReapplyAt.IsZero() && part.ReapplyAt.Before(r.ReapplyAt) {
		r.ReapplyAt = part.ReapplyAt
	}
}

func (r *Result) recheck(after time.Duration) {
	if after > 0 {
		r.RecheckAfter = min(cmp.Or(r.RecheckAfter, after), after)
	}
}
