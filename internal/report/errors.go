package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Wait is the error of a node that is not done yet.
type Wait struct {
	Reason string
	// Watched is true if an event will say when to look again.
	Watched bool
	// Absent is true if the node may stay as it is: its optional kind is not served.
	Absent bool
	// Pending is true if nothing is wrong, except that a change is held back.
	Pending bool
	// ForPeer is true if it only waits for another node.
	ForPeer bool
}

func (w *Wait) Error() string { return w.Reason }

// WaitForEvent returns a Wait that is not polled.
func WaitForEvent(format string, args ...any) error {
	return &Wait{Reason: fmt.Sprintf(format, args...), Watched: true}
}

// WaitForPeer returns a Wait that the turn of another node will end.
func WaitForPeer(format string, args ...any) error {
	return &Wait{Reason: fmt.Sprintf(format, args...), Watched: true, ForPeer: true}
}

// AsWait returns the Wait that err wraps, unless err holds a failure as well.
func AsWait(err error) *Wait {
	if IsTerminal(err) {
		return nil
	}
	switch err := err.(type) { //nolint:errorlint // every branch of a joined error must be a Wait, which errors.As cannot tell
	case *Wait:
		return err
	case interface{ Unwrap() error }:
		return AsWait(err.Unwrap())
	case interface{ Unwrap() []error }:
		var first *Wait
		for _, branch := range err.Unwrap() {
			wait := AsWait(branch)
			if wait == nil {
				return nil
			}
			if first == nil || first.Watched && !wait.Watched || first.Pending {
				first = wait
			}
		}
		return first
	}
	return nil
}

var errTerminal = reconcile.TerminalError(nil)

// Terminal returns an error that no retry can mend.
func Terminal(format string, args ...any) error {
	return reconcile.TerminalError(fmt.Errorf(format, args...))
}

// IsTerminal reports whether no retry can mend err.
func IsTerminal(err error) bool { return errors.Is(err, errTerminal) }

// ReasonOf returns an error's text without controller-runtime's prefix for a terminal one.
func ReasonOf(err error) string { return strings.ReplaceAll(err.Error(), "terminal error: ", "") }

// worded reads as its text and is otherwise err.
type worded struct {
	err      error
	text     string
	subjects []Subject // those that the text names
}

func (w *worded) Error() string { return w.text }
func (w *worded) Unwrap() error { return w.err }

// Reworded returns an error that reads as text and is otherwise err.
func Reworded(err error, text string) error { return &worded{err, text, SubjectsOf(err)} }

// Hidden returns err with its text passed through hide, which takes out the values of Secrets.
func Hidden(err error, hide func(string) string) error {
	if err == nil {
		return nil
	}
	if text := hide(err.Error()); text != err.Error() {
		return Reworded(err, text)
	}
	return err
}

// About puts a subject in front of an error, which may be nil.
func About(subject Subject, err error) error {
	if err == nil {
		return nil
	}
	return &worded{err, subject.String() + ": " + err.Error(), []Subject{subject}}
}

// SubjectsOf returns what an error names through [About].
func SubjectsOf(err error) []Subject {
	if w, is := errors.AsType[*worded](err); is {
		return w.subjects
	}
	return nil
}

// How badly an error needs another try, worst first.
const (
	failure = iota
	terminalFailure
	polledWait
	watchedWait
	peerWait
	pendingWait
)

func gravity(err error) int {
	switch wait := AsWait(err); {
	case wait == nil && !IsTerminal(err):
		return failure
	case wait == nil:
		return terminalFailure
	case !wait.Watched:
		return polledWait
	case wait.ForPeer:
		return peerWait
	case wait.Pending:
		return pendingWait
	}
	return watchedWait
}

// Summarize makes one error of several, any of which may be nil: a failure if any
// failed, which is terminal only if all were, and otherwise a Wait.
func Summarize(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) <= 1 {
		return errors.Join(errs...)
	}
	slices.SortStableFunc(errs, func(a, b error) int { return gravity(a) - gravity(b) })

	const named = 3
	summary, texts := &worded{err: errs[0]}, make([]string, len(errs))
	for i, err := range errs[:min(named, len(errs))] {
		texts[i], summary.subjects = err.Error(), append(summary.subjects, SubjectsOf(err)...)
	}
	summary.text = strings.Join(FirstFew(texts, named), "; ")
	if gravity(errs[0]) == terminalFailure && slices.ContainsFunc(errs, func(err error) bool { return gravity(err) == polledWait }) {
		summary.err = errors.New(summary.text) // one item's terminal error must not stop another's polling
	}
	return summary
}
