package workflow

import (
	"cmp"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// inquiry weighs what a look at the dependents found against the operator's report.
type inquiry struct {
	graph    *engine.Graph
	declared []pass.Node
	findings map[string]*finding
	notes    []string

	report   map[string]any    // the Ready condition
	current  bool              // it is for the primary's generation
	complete bool              // and it names every dependent that is not settled
	reasons  map[string]string // from its message, by dependent
	failed   string            // the one that it shows to have failed, if any
}

type finding struct {
	Outcome
	node                   int
	subjects               []report.Subject // the objects that are not as they should be
	off, weighed, reported bool
}

func (f *finding) isAbout(s report.Subject) bool {
	if f.reported {
		return report.Names(f.Reason, s)
	}
	return slices.Contains(f.subjects, s)
}

func subjectsOf(o *report.Outcome) []report.Subject {
	subjects := slices.Clone(report.SubjectsOf(o.Err))
	for _, change := range o.Changes {
		subjects = append(subjects, change.Subject)
	}
	return subjects
}

func (q *inquiry) readReport(ready map[string]any, generation int64) {
	var names []string
	for i := range q.graph.Len() {
		if n := q.graph.At(i); n.Role != engine.Group && n.Role != engine.Join {
			names = append(names, n.Name)
		}
	}
	message, _ := ready["message"].(string)
	reasons, first, complete := report.ReadMessage(message, names)
	q.report, q.current = ready, ready != nil && cmp.Or(ready["observedGeneration"], any(generation)) == generation
	if q.complete = q.current && complete; q.current && ready["status"] != string(metav1.ConditionTrue) {
		q.reasons = reasons
	}
	if q.current && ready["reason"] == report.ReasonFailed {
		q.failed = first
	}
}

// weigh keeps a finding where it is the better knowledge, and otherwise takes the report's.
func (q *inquiry) weigh(f *finding) {
	if f.weighed {
		return
	}
	f.weighed = true
	blocked := f.State == Blocked
	f.BlockedBy = q.unsettled(f.BlockedBy)
	declared := &q.declared[q.graph.Declared(f.node)]
	outside := len(declared.Parts) == 0 && declared.Mixed == nil && !declared.ReadOnly
	unreadable := f.State == Failed && (outside || apierrors.IsForbidden(f.Err))
	if unreadable {
		q.notes = append(q.notes, fmt.Sprintf("%s could not be checked from here: %s", f.Name, f.Reason))
	}
	// What holds it up only in this look, or only by the operator's word, proves nothing.
	unsure := f.Unknown || unreadable || blocked && !slices.ContainsFunc(f.BlockedBy, func(name string) bool { return !q.findings[name].reported })

	switch reason, named := q.reasons[f.Name]; {
	case named && (unsure || f.Settled || f.State == "" || len(f.Changes) > 0):
		if f.Settled && len(f.Changes) == 0 {
			q.notes = append(q.notes, f.Name+" looks ready from here, so the operator's report may be out of date.")
		}
		if outside {
			f.Changes = nil // the operator is at it
		}
		q.takeReason(f, reason)
	case len(f.Changes) > 0:
		f.Outcome = Outcome{Name: f.Name, State: f.pending(), Reason: "the operator has yet to " + todo(f.Outcome), Changes: f.Changes}
	case unsure && q.complete && !f.Unknown && f.off:
		f.Outcome = Outcome{Name: f.Name, State: Absent, Settled: true}
	case unsure && q.complete && !f.Unknown:
		f.Outcome = Outcome{Name: f.Name, State: Ready, Settled: true}
	case unsure && len(f.BlockedBy) == 0:
		f.State, f.Unknown = f.pending(), true
	case blocked:
		f.Reason = report.BlockedReason(f.off, f.BlockedBy)
	}
}

func (f *finding) pending() State {
	if f.off {
		return Removing
	}
	return Waiting
}

func (q *inquiry) unsettled(names []string) (left []string) {
	for _, name := range names {
		if other := q.findings[name]; other != nil {
			if q.weigh(other); !other.Settled {
				left = append(left, name)
			}
		}
	}
	return left
}

func (q *inquiry) takeReason(f *finding, reason string) {
	f.Outcome, f.reported = Outcome{Name: f.Name, State: f.pending(), Reason: reason, Changes: f.Changes}, true
	if f.Name == q.failed {
		f.State = Failed
	} else if f.BlockedBy = q.blockers(f); len(f.BlockedBy) > 0 {
		f.State = Blocked
	}
}

// blockers works out from the edges which neighbours hold a dependent up.
func (q *inquiry) blockers(f *finding) (names []string) {
	add := func(node int, blocks func(*finding) bool) {
		for _, node := range q.graph.Copies(node) {
			if other := q.findings[q.graph.At(node).Name]; other != nil && other.off == f.off && !slices.Contains(names, other.Name) {
				if q.weigh(other); !other.Settled && blocks(other) {
					names = append(names, other.Name)
				}
			}
		}
	}
	if f.off {
		for _, child := range q.graph.Children(f.node) {
			if q.graph.At(child).Role != engine.Join {
				add(child, func(*finding) bool { return true })
			}
		}
		return names
	}
	for _, edge := range q.graph.At(f.node).Edges {
		// One that waits has been written, as far as can be told from here.
		add(edge.From, func(from *finding) bool { return !edge.OnlyWritten || from.State == Blocked || from.State == Failed })
	}
	return names
}

func (q *inquiry) noteOperator(primary client.Object, conditionType string, ready bool) {
	var note string
	switch {
	case q.report == nil:
		note = fmt.Sprintf("It has no %s condition, so the operator has not handled it yet. Is the operator running?", conditionType)
	case !q.current:
		note = fmt.Sprintf("The operator has not seen generation %d; its last report is for %v. Is it running?", primary.GetGeneration(), q.report["observedGeneration"])
	case !ready && q.report["status"] == string(metav1.ConditionTrue):
		note = fmt.Sprintf("Its %s condition is still True. Is the operator running, and of this version?", conditionType)
	default:
		return
	}
	q.notes = slices.Insert(q.notes, 0, note)
}
