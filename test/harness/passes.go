package harness

import (
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
)

// passCount is the passes of one operator. Neither metrics nor a wrapped reconciler can give it:
// metrics are the process's, and a call of Reconcile for a primary that is gone is no pass.
type passCount struct {
	begins func(name string) // may be nil

	mu           sync.Mutex
	begun, ended int
}

// passSink counts passes by the structure of the log, whatever its words. controller-runtime makes
// a logger for each call of Reconcile. On that very logger, a pass is bracketed by two debug lines
// that have no values.
type passSink struct {
	logr.LogSink
	count *passCount
	open  *bool  // a pass is under way; nil unless this is the logger of a call
	name  string // of the call's primary
}

func (s passSink) WithName(name string) logr.LogSink {
	return passSink{LogSink: s.LogSink.WithName(name), count: s.count}
}

func (s passSink) WithValues(values ...any) logr.LogSink {
	child := passSink{LogSink: s.LogSink.WithValues(values...), count: s.count, name: s.name}
	for i := 0; i+1 < len(values); i += 2 {
		if values[i] == "name" {
			child.name = fmt.Sprint(values[i+1])
		}
	}
	if slices.Contains(values, any("reconcileID")) {
		child.open = new(bool)
	} else if len(values) == 0 {
		child.open = s.open // as from log.FromContext
	}
	return child
}

func (s passSink) Info(level int, message string, values ...any) {
	s.LogSink.Info(level, message, values...)
	if s.open == nil || level != 1 || len(values) > 0 {
		return
	}
	if !*s.open && s.count.begins != nil {
		s.count.begins(s.name)
	}
	s.count.mu.Lock()
	defer s.count.mu.Unlock()
	if *s.open = !*s.open; *s.open {
		s.count.begun++
	} else {
		s.count.ended++
	}
}
