package report

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/espalier/espalier/internal/kinds"
)

const (
	// MaxReasonBytes bounds what is said of one dependent.
	MaxReasonBytes  = 768
	maxMessageBytes = 4096
	separator       = "; "
)

// Urgency orders states so that causes come before their effects.
func (s State) Urgency() int {
	return [...]int{Failed: 0, Waiting: 1, Removing: 1, Held: 2, Blocked: 3, Absent: 4, Ready: 4}[s]
}

// Message names each dependent that is not settled, with its reason and causes first.
func Message(outcomes []*Outcome) string {
	var unsettled, held []string
	blocking := map[string]bool{}
	for _, o := range outcomes {
		for _, name := range o.BlockedBy {
			blocking[name] = true
		}
	}
	for _, o := range slices.SortedStableFunc(slices.Values(outcomes), func(a, b *Outcome) int { return a.State.Urgency() - b.State.Urgency() }) {
		// An optional kind that is not served is settled, and still the cause.
		if !o.Settled() || o.State == Absent && o.Reason != "" && blocking[o.Name] {
			unsettled = append(unsettled, o.Name+": "+Clip(o.Reason, MaxReasonBytes))
		} else if o.State == Held {
			held = append(held, o.Name)
		}
	}
	switch {
	case unsettled != nil:
		return join(unsettled, separator)
	case held != nil:
		return "Ready, with changes held for " + join(held, ", ")
	}
	return "All dependents are ready"
}

var clipped = regexp.MustCompile(`; and \d+ more$`)

// ReadMessage undoes [Message], which is all that a primary stores of the outcomes. It returns the
// reasons of those among the names that are in it, the first of them, and whether any was left out.
func ReadMessage(message string, names []string) (reasons map[string]string, first string, complete bool) {
	message = separator + message
	starts := map[string]int{}
	for _, name := range names {
		if at := strings.Index(message, separator+name+": "); at >= 0 {
			starts[name] = at
		}
	}
	reasons = map[string]string{}
	for name, start := range starts {
		from, to := start+len(separator+name+": "), len(message)
		for _, other := range starts {
			if other >= from {
				to = min(to, other)
			}
		}
		if reasons[name] = message[from:to]; start == 0 {
			first = name
		}
	}
	return reasons, first, !clipped.MatchString(message)
}

// Names reports whether a reason from [ReadMessage] is about the subject.
func Names(reason string, s Subject) bool {
	return strings.Contains(" "+reason, " "+kinds.Describe(s.Kind.Kind, s.Key)+": ")
}

// BlockedReason is the reason of a dependent that waits for its neighbours.
func BlockedReason(removing bool, by []string) string {
	if removing {
		return "to be removed after " + strings.Join(by, ", ")
	}
	return "blocked by " + strings.Join(by, ", ")
}

// MayBeWantedReason is the reason of a dependent whose removal waits for another to say what it wants.
func MayBeWantedReason(other string) string {
	return "kept until it is known whether " + other + " wants it"
}

// OverdueReason is the reason of a dependent that has waited too long.
func OverdueReason(timeout time.Duration, reason string) string {
	return fmt.Sprintf("timed out after %s: %s", timeout, reason)
}

// FirstFew returns at most n of the parts, and a count of the rest.
func FirstFew(parts []string, n int) []string {
	if len(parts) <= n {
		return parts
	}
	return append(parts[:n:n], fmt.Sprintf("and %d more", len(parts)-n))
}

// join joins as many parts as fit in a message.
func join(parts []string, separator string) string {
	const reserve = 64
	fit := 0
	for size := 0; fit < len(parts); fit++ {
		if size += len(parts[fit]) + len(separator); size > maxMessageBytes-reserve {
			break
		}
	}
	return strings.Join(FirstFew(parts, fit), separator)
}

// Clip makes text one valid line of at most limit bytes.
func Clip(text string, limit int) string {
	const ellipsis = "..."
	text = text[:min(len(text), 2*limit)] // a thousand long errors must not cost their length
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text, "?")), " ")
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
