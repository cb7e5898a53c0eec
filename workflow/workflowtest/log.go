package workflowtest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
)

// shown holds what a kit has printed. Its passes and repeats meet the same trouble many times.
type shown struct{ sync.Map }

func (s *shown) first(parts ...any) bool {
	_, before := s.LoadOrStore(fmt.Sprintln(parts...), true)
	return !before
}

// quietLog logs each error once, and each stack once and in lines.
type quietLog struct {
	logr.LogSink
	t      testing.TB
	shown  *shown
	values []any
}

// frame is what stays the same when a panic happens again. Arguments and goroutines do not.
var frame = regexp.MustCompile(`\t.*:\d+`)

func (l quietLog) Error(err error, message string, values ...any) {
	var stack string
	if i := slices.Index(values, any("stack")); i >= 0 && i+1 < len(values) {
		stack, values = fmt.Sprint(values[i+1]), slices.Concat(values[:i], values[i+2:])
	}
	if l.shown.first(err, message, l.values, values) {
		l.LogSink.Error(err, message, values...)
	}
	// How the walk came to the dependent differs from pass to pass.
	own, _, _ := strings.Cut(stack, "/internal/engine.(*job)")
	if stack != "" && l.shown.first(values, frame.FindAllString(own, -1)) {
		l.t.Log(stack)
	}
}

func (l quietLog) WithValues(values ...any) logr.LogSink {
	return quietLog{l.LogSink.WithValues(values...), l.t, l.shown, slices.Concat(l.values, values)}
}

func (l quietLog) WithName(name string) logr.LogSink {
	return quietLog{l.LogSink.WithName(name), l.t, l.shown, l.values}
}
