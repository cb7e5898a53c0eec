package soak_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/espalier/espalier/test/cluster/proxy"
)

// runs judges how often tasks run. One that has completed may run again for the same key only
// if it has been called for another since, or if a kill or a fault kept the operator from
// recording the completion.
type runs struct {
	harm *harm

	mu     sync.Mutex
	byTask map[task]*run
	ended  []string // the lives whose App has been deleted
	counts tally
}

// task is a task of one life of an App.
type task struct{ name, app, life string }

type run struct {
	completed string // the key, until a call for another
	recorded  bool   // the operator has been told that the completion is stored
	excused   bool   // it may run once more
	rested    bool   // it completed before the world was last at rest
}

// called notes a call of Run or Undo.
func (r *runs) called(name string, app *App, key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := task{name, app.Name, lifeOf(app)}
	last := r.byTask[t]
	if last == nil {
		return
	}
	if last.completed == key {
		// An App that has gone can record nothing, and the operator may not have heard.
		if !last.excused && (last.recorded || !slices.Contains(r.ended, t.life)) {
			r.harm.add("run twice: %s of %s for %q (on record: %t)", name, app.Name, key, last.recorded)
		}
		r.counts["repeats excused"]++
	}
	delete(r.byTask, t)
}

func (r *runs) completed(name string, app *App, key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byTask[task{name, app.Name, lifeOf(app)}] = &run{completed: key}
	r.counts["tasks completed"]++
}

// intercept is a hook of the proxy. It sees what the operator is told of its requests for Apps.
func (r *runs) intercept(request proxy.Request, forward func() int) error {
	if request.Class != proxy.Counted || request.Resource != "apps" || request.Subresource != "" {
		return nil
	}
	code, completed := forward(), completedIn(request.Body)
	r.each(func(t task, last *run) {
		switch {
		case t.app != request.Name || last.recorded || code == http.StatusConflict:
		case code != http.StatusOK:
			last.excused = true
		case completed[t.name] == last.completed:
			last.recorded, last.excused = true, false
		}
	})
	return nil
}

// completedIn returns the keys that a write of an App records as completed, by task.
func completedIn(body []byte) map[string]string {
	var app App
	var state struct {
		Dependents map[string]struct {
			Completed string
			Running   bool
		}
	}
	_ = json.Unmarshal(body, &app) // a read has no body
	for key, text := range app.Annotations {
		if strings.HasPrefix(key, "state.espalier.dev/") {
			_ = json.Unmarshal([]byte(text), &state)
		}
	}
	keys := map[string]string{}
	for name, entry := range state.Dependents {
		if !entry.Running {
			keys[name] = entry.Completed
		}
	}
	return keys
}

func (r *runs) each(visit func(task, *run)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t, last := range r.byTask {
		visit(t, last)
	}
}

// excuseAll follows a kill.
func (r *runs) excuseAll() {
	r.each(func(_ task, last *run) { last.excused = !last.recorded })
}

// allRecorded is for a world at rest, where no excuse holds any longer.
func (r *runs) allRecorded() {
	r.each(func(_ task, last *run) { last.recorded, last.excused, last.rested = true, false, true })
}

func (r *runs) end(app *App) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = append(r.ended, lifeOf(app))
}

// resume is for an App that is restored from a time when it was Ready. With etcd goes the record
// of any migration since the last rest, which an operator that is behind may still work on.
func (r *runs) resume(app *App, withEtcd bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = slices.DeleteFunc(r.ended, func(life string) bool { return life == lifeOf(app) })
	r.byTask[task{"Setup", app.Name, lifeOf(app)}] = &run{completed: setupKey, recorded: true}
	migration := task{"Migration", app.Name, lifeOf(app)}
	last := r.byTask[migration]
	r.byTask[migration] = &run{completed: app.Spec.Version, recorded: true, excused: withEtcd && (last == nil || !last.rested)}
}

func (r *runs) tally() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts.String()
}
