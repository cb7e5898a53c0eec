package objects

import (
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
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

	usual    Treatment                          // of the objects that are not in decided
	decided  map[client.ObjectKey]Treatment     // the objects that have a treatment of their own
	desire   Desire                             // the last answer of Desired
	shown    []client.Object                    // what that was given
	shownOwn view                               // the same, less those that Recreate has deleted
	read     map[client.ObjectKey]client.Object // what a live read has just found
	followed []cluster.Target                   // objects that are not ours, or are missing, whose events must wake the node
	left     []error                            // about the objects that stay behind

	serial      bool                               // its rounds take one object at a time
	workers     *workers                           // set while several objects are being worked on
	stopped     error                              // why a round has passed over some objects
	history     *history                           // the part's; nil until it is needed, and after a write
	created     *created                           // an index of history
	createdOnce map[string]*created                // by dependent that has left the code
	finished    history                            // the history of Jobs, as the work found it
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

// checkAvailable says why the part's kind cannot be used now, if it cannot.
func (w *work) checkAvailable() error {
	return unavailable(w.pass.storeErr(w.Part), w.Optional, w.result)
}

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

// waitIfUnavailable is unavailable for a kind that is not optional, with no result to fill in.
func waitIfUnavailable(err error) error { return unavailable(err, nil, &Result{}) }

// about puts an object's kind and name in front of an error.
func (w *work) about(key client.ObjectKey, err error) error {
	return report.About(report.Subject{Kind: w.store.GVK(), Key: key}, err)
}

func (w *work) hide(err error) error { return report.Hidden(err, w.pass.Hide) }

func (w *work) noteChange(action string, key client.ObjectKey, drift string) {
	subject := report.Subject{Kind: w.store.GVK(), Key: key}
	w.result.Changes = append(w.result.Changes, report.Change{Action: action, Subject: subject, Drift: drift, Contested: action != report.Deleted && w.contested(key)})
}

func (w *work) warn(reason, message string) {
	w.result.Warnings = append(w.result.Warnings, report.Warning{Dependent: w.part.Name, Reason: reason, Message: message})
}

// howToClear tells an administrator how to drop an entry of the primary's state.
func (w *work) howToClear(entry string) string {
	return fmt.Sprintf("remove %q from the primary's annotation %s%s", entry, stamp.StatePrefix, w.owner.Workflow())
}

// saw notes that the work has just seen something that it may act on.
func (w *work) saw() { w.sawAt = w.primary.Now() }

// confirm makes sure that the primary has been read live since then.
func (w *work) confirm() error { return w.primary.Confirm(w.sawAt) }
