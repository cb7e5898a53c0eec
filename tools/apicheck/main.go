// Apicheck fails if the exported API of one source tree breaks programs written for another.
//
// It calls apidiff as a library, because the command of that name exits with 0 whatever it finds,
// cannot leave packages out, and checks every dependency from source.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/espalier/espalier"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: apicheck RELEASED-FOLDER CURRENT-FOLDER MODFILE")
	}
	released, err := load(os.Args[1], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	current, err := load(os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	problems := internalTypes(current)
	for _, change := range apidiff.ModuleChanges(released, current).Changes {
		if !change.Compatible {
			problems = append(problems, change.Message)
		}
	}
	if len(problems) > 0 {
		slices.Sort(problems)
		log.Fatalf("The exported API does not keep its promise:\n  %s", strings.Join(problems, "\n  "))
	}
	fmt.Printf("No break in the %d released packages.\n", len(released.Packages))
}

// load reads the types of a tree's promised packages from the build cache, with modfile as its go.mod.
func load(dir, modfile string) (*apidiff.Module, error) {
	config := &packages.Config{
		Dir: dir, Mode: packages.NeedName, BuildFlags: []string{"-modfile=" + modfile},
		// go/packages also runs go without modules, where a modfile in GOFLAGS is an error.
		Env: append(os.Environ(), "GOWORK=off", "GOFLAGS="+os.Getenv("GOFLAGS")+" -modfile="),
	}
	all, err := packages.Load(config, "./...")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range all {
		if promised(p) {
			paths = append(paths, p.PkgPath)
		}
	}
	if len(paths) == 0 {
		return nil, errors.New(dir + " has no package of " + module)
	}
	config.Mode |= packages.NeedTypes
	loaded, err := packages.Load(config, paths...)
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 {
		return nil, errors.New(dir + " does not compile")
	}
	api := &apidiff.Module{Path: module}
	for _, p := range loaded {
		api.Packages = append(api.Packages, p.Types)
	}
	return api, nil
}

// promised leaves out the examples, whose promise is their CRDs and flags: test/compat checks those.
func promised(p *packages.Package) bool {
	switch path := p.PkgPath; {
	case p.Name == "main", internal(path), under(path, module+"/examples"):
		return false
	case under(path, module+"/test"):
		return under(path, module+"/test/cluster")
	default:
		return under(path, module)
	}
}

func under(path, parent string) bool { return strings.HasPrefix(path+"/", parent+"/") }

func internal(path string) bool {
	return under(path, module) && strings.Contains(path+"/", "/internal/")
}
