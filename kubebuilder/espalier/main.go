// Espalier is an external plugin for kubebuilder. It follows go/v4 in the chain of plugins, and
// turns the API and the controller that go/v4 has just written into ones that use Espalier.
//
// kubebuilder runs it, with a request on standard input. docs/kubebuilder.md says how to install it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
)

const (
	module   = "github.com/espalier/espalier"
	protocol = "v1alpha1"
	chain    = "--plugins go/v4,espalier/v1"

	description = `With go/v4, the Espalier plugin makes "create api" scaffold a graph of dependents in place of
a Reconcile function, with its status fields, RBAC markers, sample and table test.
It has no flags of its own, and leaves the other commands to go/v4.
`
	examples = `  kubebuilder init ` + chain + ` --domain example.com --repo example.com/shop
  kubebuilder create api --group web --version v1 --kind Site --resource --controller`
	usage = `This is a plugin, which kubebuilder runs. On Linux it belongs in
~/.config/kubebuilder/plugins/espalier/v1. Then:

` + examples
)

type request struct {
	APIVersion string   `json:"apiVersion"`
	Command    string   `json:"command"`
	Args       []string `json:"args"`
	// Universe holds every file of the project, by path, as the earlier plugins left it.
	Universe map[string]string `json:"universe"`
	// Config is what the file PROJECT will hold once the command has succeeded.
	Config project `json:"config"`
}

type response struct {
	APIVersion string   `json:"apiVersion"`
	Command    string   `json:"command"`
	Metadata   metadata `json:"metadata,omitzero"`
	// Universe holds only the files to write. A binary file would not survive the way back.
	Universe  map[string]string `json:"universe,omitempty"`
	Error     bool              `json:"error,omitempty"`
	ErrorMsgs []string          `json:"errorMsgs,omitempty"`
}

type metadata struct{ Description, Examples string }

func main() {
	if input, err := os.Stdin.Stat(); len(os.Args) > 1 || err != nil || input.Mode()&os.ModeCharDevice != 0 {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	if err := json.NewEncoder(os.Stdout).Encode(serve(os.Stdin, os.Stderr, ownVersion())); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// ownVersion is empty in a build from a checkout, whose version others may be unable to download.
func ownVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == module && info.Main.Sum != "" {
		return info.Main.Version
	}
	return ""
}

// serve answers one request. What the user should know goes to notes.
func serve(input io.Reader, notes io.Writer, version string) response {
	var req request
	err := json.NewDecoder(input).Decode(&req)
	res := response{APIVersion: protocol, Command: req.Command}
	switch {
	case err != nil:
		err = fmt.Errorf("the input is not a request of kubebuilder's: %w", err)
	case req.APIVersion != protocol:
		err = fmt.Errorf("kubebuilder speaks version %q of the plugin protocol, and this plugin only %q", req.APIVersion, protocol)
	case req.Command == "metadata":
		res.Metadata = metadata{description, examples}
	case req.Command == "flags", req.Command == "edit", req.Command == "create webhook":
	case req.Command == "init":
		if req.Universe["cmd/main.go"] == "" {
			err = errNotAfterGo
		}
	case req.Command == "create api":
		res.Universe, err = createAPI(req, notes, version)
	default:
		err = fmt.Errorf("the plugin does not know the command %q", req.Command)
	}
	if err != nil {
		res.Error, res.ErrorMsgs = true, []string{err.Error()}
	}
	return res
}

var errNotAfterGo = errors.New("the Espalier plugin must come after go/v4: pass " + chain)
