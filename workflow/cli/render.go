package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/internal/preview"
	"github.com/espalier/espalier/workflow"
)

func (o *operator[P]) render() *cobra.Command {
	command := &cobra.Command{
		Use:   "render -f FILE",
		Short: "Print the objects that a manifest asks for, with no cluster",
		Args:  arguments(0, 0, "only flags; files go after -f"),
	}
	files, output := fileFlag(command, "The primaries, and the objects that they refer to"), formatFlag(command, "yaml", "json")
	namespace := command.Flags().StringP("namespace", "n", "", `The namespace of objects that state none, in place of "default"`)
	showSecrets := command.Flags().Bool("show-secrets", false, "Print the values of Secrets")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if len(*files) == 0 {
			return errors.New("render needs a manifest: -f FILE")
		}
		in, err := o.read(command, *files)
		if err == nil {
			err = in.admit(command.Context(), *namespace)
		}
		if err != nil {
			return err
		}
		if in.known.guesses(o.kind.GroupKind()) {
			warn(command, "There is no CRD for %s, so no defaults are applied; give it with another -f.", o.kind.Kind)
		}
		if slices.ContainsFunc(o.w.Graph(), func(v workflow.Vertex) bool { return slices.Contains(strings.Split(v.Kind, ", "), o.kind.Kind) }) {
			in.others = slices.Concat(in.others, in.primaries) // one primary may refer to another
		}

		r := &renderer[P]{operator: o, command: command, in: in, namespace: *namespace, showSecrets: *showSecrets}
		var errs []error
		for _, d := range in.primaries {
			errs = append(errs, r.add(d))
		}
		for _, v := range o.w.Graph() {
			if v.Type == "Patch" {
				warn(command, "%s is a Patch, so a %s of it has only the fields that it sets.", v.Name, v.Kind)
			}
		}
		if r.hid {
			warn(command, "The values of Secrets are hidden; --show-secrets prints them.")
		}
		return errors.Join(append(errs, output.writeObjects(command.OutOrStdout(), r.objects))...)
	}
	return command
}

// renderer is one run of render.
type renderer[P client.Object] struct {
	*operator[P]
	command     *cobra.Command
	in          *input
	namespace   string
	showSecrets bool

	objects []any
	hid     bool
}

// add renders one primary.
func (r *renderer[P]) add(d *manifest.Document) error {
	primary, err := typed(r.w.NewPrimary(), d.Unstructured)
	if err != nil {
		return d.Wrap(err)
	}
	if !r.w.Selects(primary) && len(r.in.primaries) > 1 {
		warn(r.command, unselected, d.File, d) // it may be there for another primary to refer to
		return nil
	}
	given, all := r.in.givenTo(d, r.namespace), []*unstructured.Unstructured{d.Unstructured}
	for _, obj := range given {
		all = append(all, obj.(*unstructured.Unstructured))
	}
	rendering, err := r.w.Render(r.command.Context(), r.scheme, r.in.known, primary, given...)
	if err != nil {
		return d.Wrap(err)
	}

	secrets := preview.SecretsOf(primary, append(all, rendering.Objects...))
	for _, obj := range rendering.Objects {
		shown := obj.Object
		if !r.showSecrets {
			shown = secrets.HideIn(shown)
			r.hid = r.hid || content.FirstDifference(shown, obj.Object) != ""
		}
		r.objects = append(r.objects, shown)
	}
	var failures []error
	for _, missing := range rendering.Missing {
		if reason := secrets.Hide(missing.Reason); missing.State == workflow.Failed {
			failures = append(failures, fmt.Errorf("%s failed: %s", missing.Name, reason))
		} else {
			warn(r.command, "%s: %s is left out: %s", d, missing.Name, reason)
		}
	}
	return d.Wrap(failures...)
}
