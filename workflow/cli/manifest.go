package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/manifest"
)

// Load reads manifests as render does: files, folders, or standard input for "-". It
// returns the objects of the prototype's kind, of which there must be one at least, and
// the others. The former have their CRD's defaults, are valid, and are in the namespace
// "default" unless they state another. The scheme and crds are those of [Commands].
func Load[P client.Object](ctx context.Context, prototype P, scheme *runtime.Scheme, crds fs.FS, files ...string) (primaries []P, others []client.Object, _ error) {
	kind, err := kinds.Resolve(prototype, scheme)
	if err != nil {
		return nil, nil, err
	}
	in, err := readPrimaries(kind, scheme, crds, files, os.Stdin)
	if err == nil {
		err = in.admit(ctx, "")
	}
	if err != nil {
		return nil, nil, printable{err}
	}
	for _, d := range in.primaries {
		primary, err := typed(prototype.DeepCopyObject().(P), d.Unstructured)
		if err != nil {
			return nil, nil, printable{d.Wrap(err)}
		}
		primaries = append(primaries, primary)
	}
	for _, d := range in.others {
		others = append(others, d.Unstructured)
	}
	return primaries, others, nil
}

// typed returns obj as a P, which is the empty one unless P is unstructured.
func typed[P client.Object](empty P, obj *unstructured.Unstructured) (P, error) {
	if same, is := client.Object(obj).(P); is {
		return same, nil
	}
	return empty, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, empty)
}

func fileFlag(command *cobra.Command, help string) *[]string {
	return command.Flags().StringArrayP("filename", "f", nil, help+": a file, a folder, or - for standard input; repeatable")
}

// input is the documents of some files, parted by whether they are of the primary's kind.
type input struct {
	kind              schema.GroupVersionKind
	known             *definitions
	primaries, others []*manifest.Document
}

func (o *operator[P]) read(command *cobra.Command, files []string) (*input, error) {
	in, err := readPrimaries(o.kind, o.scheme, o.crds, files, command.InOrStdin())
	if err != nil {
		return nil, err
	}
	for _, d := range in.primaries {
		if d.Unquoted != nil {
			warn(command, "%s: %s: kubectl needs quotes around the text on %s.", d.File, d, manifest.Listed(d.Unquoted))
		}
	}
	return in, nil
}

// readPrimaries checks the primaries against their Go type, and drops what a server added.
func readPrimaries(kind schema.GroupVersionKind, scheme *runtime.Scheme, crds fs.FS, files []string, stdin io.Reader) (*input, error) {
	documents, err := manifest.Read(files, stdin)
	if err != nil {
		return nil, err
	}
	known, err := readDefinitions(scheme, crds, documents)
	if err != nil {
		return nil, err
	}
	in, err := sortDocuments(kind, known, documents)
	if in.primaries == nil && err == nil {
		return nil, noneFound(kind.Kind, files, in.others)
	}
	return in, err
}

func sortDocuments(kind schema.GroupVersionKind, known *definitions, documents []*manifest.Document) (*input, error) {
	in := &input{kind: kind, known: known}
	var errs []error
	for _, d := range documents {
		switch gvk := d.GroupVersionKind(); {
		case gvk == kind:
			err := d.CheckTypes(known.scheme)
			if d.DropServerFields(); err == nil && d.GetName() == "" {
				err = d.Wrap(errors.New("metadata.name is missing"))
			}
			in.primaries, errs = append(in.primaries, d), append(errs, err)
		case gvk.Kind == kind.Kind && (gvk.Group == kind.Group || !known.has(gvk)):
			errs = append(errs, d.Wrap(fmt.Errorf("its apiVersion is %s, and this operator reads %s", d.GetAPIVersion(), kind.GroupVersion())))
		case !known.has(gvk) && (gvk.Group == kind.Group || strings.EqualFold(gvk.Kind, kind.Kind)):
			errs = append(errs, d.Wrap(fmt.Errorf("unknown kind %q; this operator's is %s", gvk.Kind, kind.Kind)))
		default:
			in.others = append(in.others, d)
		}
	}
	return in, errors.Join(errs...)
}

func noneFound(kind string, files []string, others []*manifest.Document) error {
	names, found := slices.Clone(files), "nor any other object"
	for i := range names {
		names[i] = manifest.FileName(names[i])
	}
	var parts []string
	for _, d := range others {
		parts = append(parts, d.String())
	}
	if parts != nil {
		found = "only " + manifest.Listed(parts)
	}
	return fmt.Errorf("%s: there is no %s, %s", manifest.Listed(names), kind, found)
}

// admit does what an API server would: it places, defaults and validates the primaries,
// and checks the other documents. flag is the value of -n.
func (in *input) admit(ctx context.Context, flag string) error {
	errs := []error{
		in.place(in.known.namespaced(in.kind), flag, metav1.NamespaceDefault),
		in.known.admit(ctx, in.kind, in.primaries),
	}
	for _, d := range in.others {
		errs = append(errs, d.CheckTypes(in.known.scheme))
	}
	return errors.Join(errs...)
}

// givenTo returns the other objects, in a primary's namespace unless they or -n state one.
func (in *input) givenTo(primary *manifest.Document, flag string) (given []client.Object) {
	for _, other := range in.others {
		obj := other.Unstructured
		if obj.GetNamespace() == "" && in.known.namespaced(obj.GroupVersionKind()) {
			obj = obj.DeepCopy()
			obj.SetNamespace(cmp.Or(flag, primary.GetNamespace(), metav1.NamespaceDefault))
		}
		given = append(given, obj)
	}
	return given
}

// place gives each primary its namespace, by kubectl's rules, and refuses one that is there twice.
func (in *input) place(namespaced bool, flag, fallback string) error {
	seen := map[client.ObjectKey]*manifest.Document{}
	var errs []error
	for _, d := range in.primaries {
		switch own := d.GetNamespace(); {
		case !namespaced:
			d.SetNamespace("")
		case own == "":
			d.SetNamespace(cmp.Or(flag, fallback))
		case flag != "" && flag != own:
			errs = append(errs, d.Wrap(fmt.Errorf("its namespace is not %q, which -n asks for", flag)))
		}
		key := client.ObjectKeyFromObject(d)
		if first := seen[key]; first != nil {
			errs = append(errs, d.Wrap(fmt.Errorf("it is in %s already, on line %d", first.File, first.Line(""))))
		}
		seen[key] = d
	}
	return errors.Join(errs...)
}
