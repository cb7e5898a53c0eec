package test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/config"
	"github.com/espalier/espalier/examples/opensearch/internal/controller"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/cli"
)

func documents[T any](t *testing.T, text []byte) (all []T) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var document *T
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return all
		}
		if harness.Must(t, err); document != nil {
			all = append(all, *document)
		}
	}
}

func shippedRoles(t *testing.T) []rbacv1.Role {
	text, err := os.ReadFile("../config/rbac/role.yaml")
	harness.Must(t, err)
	return documents[rbacv1.Role](t, text)
}

func TestTheShippedRolesAreWhatTheCommandPrints(t *testing.T) {
	t.Parallel()
	w, err := controller.NewWorkflow(controller.Options{})
	harness.Must(t, err)
	var printed bytes.Buffer
	root := &cobra.Command{}
	root.AddCommand(cli.Commands(w, scheme, config.CRDs)...)
	root.SetArgs([]string{"rbac", "--leader-election", "--rollout"})
	root.SetOut(&printed)
	harness.Must(t, root.Execute())
	want := documents[rbacv1.Role](t, printed.Bytes())
	want[1].Namespace = "opensearch-operator" // of the Deployment, which the command cannot know
	if diff := cmp.Diff(want, shippedRoles(t)); diff != "" {
		t.Errorf("config/rbac/role.yaml (-printed +shipped):\n%s", diff)
	}
}

func TestTheServerAcceptsEveryManifest(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	for _, folder := range []string{"rbac", "manager", "samples"} {
		files, err := filepath.Glob("../config/" + folder + "/*.yaml")
		if err != nil || len(files) == 0 {
			t.Fatalf("%s has no manifests: %v", folder, err)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			harness.Must(t, err)
			for _, object := range documents[unstructured.Unstructured](t, text) {
				options := []client.CreateOption{client.FieldValidation("Strict"), client.DryRunAll}
				switch folder {
				case "rbac":
					options = options[:1]
				case "samples":
					object.SetNamespace("default")
				}
				if err := client.IgnoreAlreadyExists(c.Client.Create(t.Context(), &object, options...)); err != nil {
					t.Errorf("%s: %v", file, err)
				}
			}
		}
	}
}
