package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/espalier/espalier/dependent"
)

// outside is a folder with a file for each thing outside Kubernetes.
type outside string

func (o outside) path(name string) string { return filepath.Join(string(o), name) }

func (o outside) has(name string) bool {
	_, err := os.Stat(o.path(name))
	return err == nil
}

func (o outside) create(name, content string) error {
	fmt.Println("act create", name)
	return os.WriteFile(o.path(name), []byte(content), 0o600)
}

func (o outside) remove(name string) error {
	fmt.Println("act delete", name)
	return os.Remove(o.path(name))
}

// bucket has a new ID for each version. Its file holds its mark.
func (o outside) bucket() dependent.External[*app, string] {
	id := func(_ *scope, a *app) (string, error) { return a.Name + "-bucket-" + a.Spec.Version, nil }
	return dependent.External[*app, string]{
		ID: id, Desired: id,
		Observe: func(_ *scope, _ *app, thing dependent.Thing) (*dependent.Observed[string], error) {
			mark, err := os.ReadFile(o.path(thing.ID))
			if errors.Is(err, fs.ErrNotExist) {
				return nil, nil
			}
			return &dependent.Observed[string]{Value: thing.ID, Mark: string(mark)}, err
		},
		Create: func(_ *scope, _ *app, thing dependent.Thing, _ string) error { return o.create(thing.ID, thing.Mark) },
		Delete: func(_ *scope, _ *app, thing dependent.Thing) error { return o.remove(thing.ID) },
		Retain: func(*app) bool { return false },
	}
}

// migrate stays in progress for as long as the test keeps a lock file.
func (o outside) migrate(_ *scope, a *app, version string) error {
	if o.has(a.Name + "-lock") {
		return dependent.Wait("the data is locked")
	}
	fmt.Println("act migrate", a.Name, version)
	return nil
}

func (outside) undo(_ *scope, a *app, version string) error {
	fmt.Println("act undo", a.Name, version)
	return nil
}

// registration is a kind of the author's own.
type registration struct{ outside outside }

var _ dependent.Dependent[*app] = (*registration)(nil)

func (*registration) file(a *app) string { return a.Name + "-registration" }

func (*registration) Declare(*dependent.Site) (dependent.Declaration[*app], error) {
	return dependent.Declaration[*app]{Finalize: true}, nil
}

func (r *registration) Converge(s *scope, a *app) error {
	if r.Inspect(s, a) == nil {
		return nil
	}
	return r.outside.create(r.file(a), "")
}

func (r *registration) Inspect(_ *scope, a *app) error {
	if !r.outside.has(r.file(a)) {
		return dependent.Wait("not registered")
	}
	return nil
}

func (r *registration) Remove(_ *scope, a *app) error {
	if !r.outside.has(r.file(a)) {
		return nil
	}
	return r.outside.remove(r.file(a))
}
