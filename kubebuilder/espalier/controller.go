package main

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"go/scanner"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.ParseFS(templateFiles, "templates/*"))

func render(name string, data any) string {
	var text strings.Builder
	if err := templates.ExecuteTemplate(&text, name, data); err != nil {
		panic(err) // no input leads here, only a mistake in a template
	}
	return text.String()
}

// controller is what the templates of a controller and of its test are told.
type controller struct {
	Header      string // the licence and the package clause
	Name        string // as in SiteReconciler
	Graph       string // the type of the graph
	Workflow    string
	Kind        string
	Alias, Path string // of the API package
	// Group, Plural and Namespace are for the RBAC markers.
	Group, Plural, Namespace string
	ClusterScoped            bool
	// Has tells which fields of the scaffolded spec are there. The graph has constants for the others.
	Has map[string]bool
}

var (
	placeholderReconcile = regexp.MustCompile(`FromContext\(ctx\)\s+// TODO\(user\): your logic here\s+return ctrl\.Result\{\}, nil`)
	reconcilerType       = regexp.MustCompile(`(?m)^type (\w+)Reconciler struct`)
	primaryMarker        = regexp.MustCompile(`\+kubebuilder:rbac:groups=([^,]+),(namespace=[^,]+,)?resources=([^,/]+),`)
)

// writeController replaces the controller that go/v4 has just written, and takes its names from it.
func (s *scaffold) writeController() error {
	r := s.resource
	name := r.controllers()[0]
	file := s.project.controllerFile(r, name, "_controller.go")
	plain := s.files[file]
	parsed, err := parse(file, plain)
	reconciler, marker := reconcilerType.FindStringSubmatch(plain), primaryMarker.FindStringSubmatch(plain)
	if err != nil || reconciler == nil || marker == nil {
		return fmt.Errorf("%s is not a controller as kubebuilder v4.16 writes it", file)
	}
	c := controller{
		Header: plain[:offset(parsed.Name.End())], Name: reconciler[1], Graph: unexported(reconciler[1]) + "Graph",
		Workflow: s.workflowName(name), Kind: r.Kind, Alias: alias(r), Path: r.Path,
		Group: marker[1], Namespace: marker[2], Plural: marker[3], ClusterScoped: !r.API.Namespaced, Has: map[string]bool{},
	}
	if spec, err := s.part("spec"); err == nil { // a kind need not have one
		for _, field := range spec.fields.List {
			for _, name := range field.Names {
				c.Has[name.Name] = types.ExprString(field.Type) == "string"
			}
		}
	}
	if err := s.writeGo(file, render("controller.go.tmpl", c)); err != nil {
		return err
	}

	// go/v4 keeps a test that exists, so this one may be the user's.
	test := s.project.controllerFile(r, strings.ToLower(r.Kind), "_controller_test.go")
	if text := s.files[test]; !s.force && text != "" && !slices.Contains(placeholderTests, shape(text)) {
		kept := test
		if test = s.project.controllerFile(r, name, "_graph_test.go"); s.files[test] != "" || strings.Contains(text, "func Test"+c.Name+"Graph(") {
			s.note("%s is kept, and no table test is written, since there is one.", kept)
			return nil
		}
		s.note("%s is kept, so the table test is in %s. %sReconciler has no method Reconcile: remove any call of it.", kept, test, c.Name)
	}
	return s.writeGo(test, render("controller_test.go.tmpl", c))
}

// workflowName is the name that go/v4 gives the controller, cut to fit in a label.
func (s *scaffold) workflowName(name string) string {
	if s.project.grouped(s.resource) {
		name = s.resource.Group + "-" + name
	}
	if len(name) > 63 {
		name = fmt.Sprintf("%s-%.4x", name[:54], sha256.Sum256([]byte(name)))
	}
	return name
}

// alias names the API package as go/v4 does, unless the templates have that name for another.
func alias(r resource) string {
	group := r.Group
	if group == "" {
		group = r.Domain
	}
	name := strings.NewReplacer("-", "", ".", "").Replace(group + r.Version)
	if slices.Contains([]string{"appsv1", "corev1", "metav1"}, name) {
		return "own" + name
	}
	return name
}

// unexported turns Site into site, and DNSZone into dnsZone.
func unexported(name string) string {
	capitals := len(name) - len(strings.TrimLeft(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
	if capitals > 1 && capitals < len(name) {
		capitals--
	}
	return strings.ToLower(name[:capitals]) + name[capitals:]
}

// placeholderTests are the shapes of the tests that go/v4 writes, with --resource and without.
var placeholderTests = []string{"ab96f91d9769aa2b", "7981e659a6cce317"}

// shape hashes the kinds of the tokens and comments after a file's imports. It is the same whatever
// the API is named, and changes with anything that is added.
func shape(text string) string {
	parsed, err := parse("", text)
	if err != nil || len(parsed.Imports) == 0 {
		return ""
	}
	body := []byte(text[offset(parsed.Decls[0].End()):])
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(body)), body, nil, scanner.ScanComments)
	sum := sha256.New()
	for _, kind, _ := tokens.Scan(); kind != token.EOF; _, kind, _ = tokens.Scan() {
		fmt.Fprintln(sum, kind)
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}
