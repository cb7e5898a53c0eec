package objects

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// maxObjects bounds one part's objects for one primary.
const maxObjects = 10_000

// Request is all that work on one part goes by. Its functions call the author's, and have been guarded.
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
	// outcome hangs on other nodes.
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

// work is one operation under way.
type work struct {
	*Request
	*view
	items
	pass    *Pass
	result  *Result
	part    *part
	store   cluster.Store
	primary *primary.Session
	owner   *stamp.Owner
	kind    string

	memory partMemory     // as the work found it, with the keys that it wants now
	sawAt  primary.Moment // when it last saw something that it may act on

	usual     Treatment
	decided   map[client.ObjectKey]Treatment     // those that have their own
	desire    Desire                             // the last one
	shown     []client.Object                    // what that was given
	shownOwn  view                               // the same, less the formers
	read      map[client.ObjectKey]client.Object // what a live read has just found
	obstacles []cluster.Target
	left      []error // about the objects that stay behind

	inTurn      bool                               // no round has workers
	workers     *workers                           // set while several objects are being worked on
	stopped     error                              // why a round has passed over some objects
	history     *history                           // the part's; nil until it is needed, and after a write
	created     *created                           // of that
	createdOnce map[string]*created                // by dependent that has left the code
	finished    history                            // as the work found it
	expired     map[client.ObjectKey]client.Object // stand-ins for Jobs
}

// Do carries out an operation, and fills in result as it goes.
func (p *Pass) Do(op Operation, req *Request, result *Result) error {
	if req.Part == AllKinds {
		return op.doMixed(p.newMixedWork(req, result))
	}
	return p.do(op.do, req, result)
}

func (p *Pass) do(do func(*work) error, req *Request, result *Result) error {
	pt := &p.parts[req.Part]
	if pt.store < 0 {
		return nil
	}
	w := &work{
		Request: req, view: &p.views[req.Part], pass: p, result: result, part: pt, store: p.stores[pt.store],
		primary: p.primary, owner: &p.primary.Owner, kind: pt.kind.Kind, memory: p.remembered(req.Part), usual: Treatment{Policy: req.Policy},
	}
	if req.Peek {
		w.view = &view{}
		p.look(w.view, req.Part)
	}
	w.own = lean.AllWhole(w.own)
	w.items, w.sawAt = recall(w.memory), max(w.seenAt, req.Since)
	defer func() { w.hash = content.HashVersions(0, w.own...) }()
	err := do(w)
	if w.stopped != nil && w.primary.Stopped() == nil {
		return w.stopped
	}
	return err
}

// open says why the part's kind cannot be used now, if it cannot.
func (w *work) open() error { return unavailable(w.pass.storeErr(w.Part), w.Optional, w.result) }

// unavailable turns an error about a kind that time may mend into a Wait. That ends
// the node as Absent if the kind is not served and optional says so.
func unavailable(err error, optional func() (bool, error), result *Result) error {
	if !errors.Is(err, cluster.ErrUnavailable) {
		return err
	}
	wait := &report.Wait{Reason: err.Error()}
	if result.Missing = errors.Is(err, cluster.ErrNotServed); result.Missing && optional != nil {
		if wait.Absent, err = optional(); err != nil {
			return err
		}
	}
	return wait
}

// about puts an object's kind and name in front of an error.
func (w *work) about(key client.ObjectKey, err error) error {
	return report.About(report.Subject{Kind: w.store.GVK(), Key: key}, err)
}

func (w *work) hide(err error) error { return report.Hidden(err, w.pass.Hide) }

func (w *work) did(action string, key client.ObjectKey, drift string) {
	subject := report.Subject{Kind: w.store.GVK(), Key: key}
	w.result.Changes = append(w.result.Changes, report.Change{Action: action, Subject: subject, Drift: drift, Contested: action != report.Deleted && w.contested(key)})
}

func (w *work) warn(reason, message string) {
	w.result.Warnings = append(w.result.Warnings, report.Warning{Dependent: w.part.Name, Reason: reason, Message: message})
}

// saw notes that the work has just seen something that it may act on, and confirm checks
// that the primary has been read live since.
func (w *work) saw()           { w.sawAt = w.primary.Now() }
func (w *work) confirm() error { return w.primary.Confirm(w.sawAt) }

// ownAt returns the part's object at key, or nil.
func (v *view) ownAt(key client.ObjectKey) client.Object {
	if i, found := v.search(key); found {
		return v.own[i]
	}
	return nil
}

// setOwn notes the version of an object that has been judged. Nil says that the part has no object at key.
func (w *work) setOwn(key client.ObjectKey, obj client.Object) {
	w.pass.noteIndexed(obj)
	v := w.view
	switch i, found := v.search(key); {
	case found && obj == nil:
		v.own = slices.Delete(v.own, i, i+1)
	case found:
		v.own[i] = obj
	case obj != nil:
		v.own = slices.Insert(v.own, i, obj)
	}
}

func (v *view) search(key client.ObjectKey) (int, bool) {
	return slices.BinarySearchFunc(v.own, key, func(obj client.Object, key client.ObjectKey) int {
		return kinds.CompareKeys(client.ObjectKeyFromObject(obj), key)
	})
}
