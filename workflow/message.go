package workflow

import (
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/report"
)

const maxListed = 256

func byUrgency(outcomes []Outcome) []Outcome {
	return slices.SortedStableFunc(slices.Values(outcomes), func(a, b Outcome) int { return a.State.inner().Urgency() - b.State.inner().Urgency() })
}

// Message names each dependent that is not settled, with its reason and causes
// first, in at most 4 KiB. It is the message of the Ready condition.
func (r Result) Message() string {
	outcomes := make([]*report.Outcome, len(r.Outcomes))
	for i, o := range r.Outcomes {
		outcomes[i] = &report.Outcome{Name: o.Name, BlockedBy: o.BlockedBy, Verdict: report.Verdict{State: o.State.inner(), Ready: o.Settled, Reason: o.Reason}}
	}
	return report.Message(outcomes)
}

// DependentStatus is a dependent's entry in a list in the primary's status.
type DependentStatus struct {
	// Name is the dependent's name.
	Name string `json:"name"`
	// State is how it ended the last pass.
	State State `json:"state"`
	// Reason says why, for any state that needs it.
	Reason string `json:"reason,omitempty"`
}

// DeepCopyInto serves the deep copies that controller-gen writes.
func (s *DependentStatus) DeepCopyInto(out *DependentStatus) { *out = *s }

// List returns the outcomes for a [Status] hook to put in a field of its own. Of
// more than 256, it keeps those that matter most. It leaves out the absent members of an Each.
func (r Result) List() []DependentStatus {
	outcomes := r.Outcomes
	if len(outcomes) > maxListed {
		outcomes = byUrgency(outcomes)[:maxListed]
	}
	var list []DependentStatus
	for _, o := range outcomes {
		// The next pass may not have these.
		passing := strings.HasPrefix(o.Name, retiredPrefix) || o.Reason == "" && r.inEach(o.Name)
		if o.State != Absent || !passing {
			list = append(list, DependentStatus{Name: o.Name, State: o.State, Reason: report.Clip(o.Reason, report.MaxReasonBytes)})
		}
	}
	return list
}

func (r Result) inEach(name string) bool {
	each, _, _, is := member.Split(name)
	return is && r.Of(each).State != ""
}
