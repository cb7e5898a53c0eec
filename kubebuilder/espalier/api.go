package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// scaffold is one run of "create api".
type scaffold struct {
	project  project
	resource resource
	force    bool
	files    map[string]string // the project's, with the changes so far
	notes    io.Writer
}

// createAPI returns the files to write.
func createAPI(req request, notes io.Writer, version string) (map[string]string, error) {
	given := parseFlags(req.Args)
	r, found := req.Config.find(given)
	if !found {
		return nil, errNotAfterGo
	}
	var saved project
	if err := yaml.Unmarshal([]byte(req.Universe["PROJECT"]), &saved); err != nil {
		return nil, fmt.Errorf("PROJECT: %w", err)
	}
	before, _ := saved.find(given)
	s := &scaffold{project: req.Config, resource: r, force: given.on("force", false), files: maps.Clone(req.Universe), notes: notes}

	// The flags do not say what go/v4 has just written, since it asks about those that are missing.
	// It has written what the saved PROJECT lacks. With --force, it may have written any file again.
	var written []string
	types := s.project.typesFile(r)
	newTypes := r.API != nil && (before.API == nil || s.force && given.on("resource", true) && s.hasPlaceholderTypes())
	if newTypes {
		written = append(written, types, s.project.sampleFile(r))
	}
	var newController bool
	if names := r.controllers(); len(names) > 0 {
		file := s.project.controllerFile(r, names[len(names)-1], "_controller.go")
		newController = len(names) > len(before.controllers()) ||
			s.force && given.on("controller", true) && placeholderReconcile.MatchString(s.files[file])
		if newController {
			written = append(written, file)
		}
	}
	if written == nil {
		s.note("go/v4 wrote no types and no controller for %s, so nothing is changed. To have it run first, pass %s.", r.Kind, chain)
		return nil, nil
	}

	if err := s.write(newTypes, newController); err != nil {
		return nil, fmt.Errorf("%w\nkubebuilder has already written its plain scaffold and added it to cmd/main.go, but not to PROJECT. "+
			"Delete %s, and run the command again: with --plugins go/v4, it does without Espalier", err, strings.Join(written, ", "))
	}
	// go/v4 runs "go mod tidy" next, which would take the latest version, whatever the templates were written for.
	if mod := s.files["go.mod"]; newController && version != "" && !slices.Contains(strings.Fields(mod), module) {
		s.files["go.mod"] = mod + "\nrequire " + module + " " + version + "\n"
	}
	maps.DeleteFunc(s.files, func(name, text string) bool { return req.Universe[name] == text })
	return s.files, nil
}

func (s *scaffold) write(newTypes, newController bool) error {
	if newController {
		if err := s.supported(); err != nil {
			return err
		}
	}
	if newTypes {
		if err := s.writeSpec(); err != nil {
			return err
		}
	}
	if err := s.addStatus(); err != nil || !newController {
		return err
	}
	return s.writeController()
}

// supported refuses a controller whose scaffold would not work as it is.
func (s *scaffold) supported() error {
	switch r := s.resource; {
	case r.API == nil:
		return fmt.Errorf("the plugin scaffolds a graph only for the project's own kinds, and %s is not one: its scope and status are unknown", r.Kind)
	case len(r.controllers()) > 1:
		return fmt.Errorf("the plugin scaffolds only the first controller of a kind, and %s has one: two would write the same conditions", r.Kind)
	case s.project.Namespaced && !r.API.Namespaced:
		return errors.New("the plugin scaffolds no graph for a cluster-scoped kind in a namespaced project: the manager's Role cannot cover it")
	}
	return nil
}

func (s *scaffold) note(format string, args ...any) {
	fmt.Fprintf(s.notes, "espalier: "+format+"\n", args...)
}
