package main

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// project is what the plugin reads of the file PROJECT.
type project struct {
	Repo       string     `json:"repo"`
	MultiGroup bool       `json:"multigroup"`
	Namespaced bool       `json:"namespaced"`
	Resources  []resource `json:"resources"`
}

type resource struct {
	Group   string `json:"group"`
	Domain  string `json:"domain"`
	Version string `json:"version"`
	Kind    string `json:"kind"`
	// Path is the import path of its types.
	Path string `json:"path"`
	// API is set if those types are the project's own.
	API *struct {
		Namespaced bool `json:"namespaced"`
	} `json:"api"`
	Controller  bool `json:"controller"`
	Controllers []struct {
		Name string `json:"name"`
	} `json:"controllers"`
}

// find returns the resource that the flags name. Two can differ in their domain alone, and then
// the last is the newer.
func (p project) find(given flags) (_ resource, found bool) {
	for _, r := range slices.Backward(p.Resources) {
		if r.Group == given["group"] && r.Version == given["version"] && r.Kind == given["kind"] {
			return r, true
		}
	}
	return resource{}, false
}

// controllers returns the names of its controllers, the newest last.
func (r resource) controllers() (names []string) {
	if r.Controller {
		names = append(names, strings.ToLower(r.Kind))
	}
	for _, c := range r.Controllers {
		names = append(names, c.Name)
	}
	return names
}

func (p project) grouped(r resource) bool { return p.MultiGroup && r.Group != "" }

func (p project) typesFile(r resource) string {
	return path.Join(strings.TrimPrefix(r.Path, p.Repo+"/"), strings.ToLower(r.Kind)+"_types.go")
}

func (p project) sampleFile(r resource) string {
	return "config/samples/" + strings.TrimPrefix(r.Group+"_", "_") + r.Version + "_" + strings.ToLower(r.Kind) + ".yaml"
}

// controllerFile returns the path of a file of the named controller.
func (p project) controllerFile(r resource, name, suffix string) string {
	dir := "internal/controller"
	if p.grouped(r) {
		dir = path.Join(dir, r.Group)
	}
	return path.Join(dir, strings.ReplaceAll(name, "-", "_")+suffix)
}

// flags holds the value of each flag that the user passed.
type flags map[string]string

func parseFlags(args []string) flags {
	given := flags{}
	for i, arg := range args {
		if flag, is := strings.CutPrefix(arg, "--"); is {
			name, value, joined := strings.Cut(flag, "=")
			if !joined {
				if value = "true"; i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
					value = args[i+1]
				}
			}
			given[name] = strings.TrimSpace(value)
		}
	}
	return given
}

// on reads a switch.
func (f flags) on(name string, byDefault bool) bool {
	if value, err := strconv.ParseBool(f[name]); err == nil {
		return value
	}
	return byDefault
}
