//go:build kubebuilder

// Package kubebuilder_test scaffolds projects with the real kubebuilder and the plugin, and runs
// them. It builds kubebuilder and downloads modules, so it has a target of its own: make test-kubebuilder.
package kubebuilder_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/espalier/espalier/test/outside"
)

func TestScaffolds(t *testing.T) {
	if _, err := exec.LookPath("kubebuilder"); err != nil {
		t.Fatal("kubebuilder is not on the PATH; run make test-kubebuilder")
	}
	page := outside.Scripts(t, "kubebuilder.md")
	if len(page) != 3 {
		t.Fatalf("the page has %d blocks; want one each to install, to start a project and to add an API", len(page))
	}
	install, start, addAPI := page[0], page[1], page[2]
	user := newUser(t)
	user.in(t).run(install)

	t.Run("the page, and then more APIs", func(t *testing.T) {
		p := user.start(t, start)
		p.want(p.run(addAPI), "ok  \texample.com/shop/internal/controller")
		p.want(p.run("kubebuilder create api --help"), "graph of dependents", "--namespaced")

		const create = "kubebuilder create api --make=false --group web --version v1 "
		p.run(create + "--kind Cactus --plural cactuses --namespaced=false --resource --controller")
		p.run("printf 'y\\ny\\n' | " + create + "--kind DNSZone")
		p.run(create + "--kind Named --controller-name first-named --resource --controller")

		// Controllers for edited types, which were made with the plugin and without.
		p.run(create + "--kind Later --resource --controller=false")
		p.run(create + "--kind Plain --resource --controller=false --plugins go/v4")
		p.run(`for kind in later plain; do echo '// Mine.' >> api/v1/${kind}_types.go; done
			printf 'package controller\n\n// Mine.\n' > internal/controller/plain_controller_test.go
			echo '  foo: mine' >> config/samples/web_v1_plain.yaml`)
		p.run(create + "--kind Later --resource=false --controller")
		p.want(p.run(create+"--kind Plain --resource=false --controller"), "plain_controller_test.go is kept")
		for _, file := range []string{"api/v1/later_types.go", "api/v1/plain_types.go", "internal/controller/plain_controller_test.go"} {
			p.want(p.read(file), "// Mine.")
		}

		// Again, over edited files.
		edited := []string{"api/v1/site_types.go", "internal/controller/site_controller.go", "internal/controller/site_controller_test.go"}
		scaffolded := p.read(edited...)
		p.run("for file in " + strings.Join(edited, " ") + "; do echo '// Mine.' >> $file; done")
		mine := p.read(edited...)
		p.want(p.run("! "+create+"--kind Site --resource --controller"), "already exists")
		p.want(p.run(create+"--kind Site --resource=false --controller=false"), "nothing is changed")
		p.want(p.run("! "+create+"--kind Site --resource=false --controller --controller-name second"),
			"only the first controller of a kind", "Delete internal/controller/second_controller.go,")
		p.run("rm internal/controller/second_controller.go")
		if p.read(edited...) != mine {
			t.Error("edits were lost without --force")
		}
		// go/v4 has wired the second controller into main.
		p.run(`awk '/controller.SecondReconciler/ { skip = 7 } skip-- <= 0' cmd/main.go > main && mv main cmd/main.go`)
		p.run(create + "--kind Site --resource --controller --force")
		if p.read(edited...) != scaffolded {
			t.Error("--force did not give the first scaffold again")
		}

		p.verify("", "Site", "Cactus", "DNSZone", "FirstNamed", "Later", "Plain")
	})

	t.Run("multigroup", func(t *testing.T) {
		p := user.start(t, strings.TrimSpace(start)+" --multigroup")
		const create = "kubebuilder create api --make=false --resource --controller "
		p.run(create + "--group apps --version v1 --kind Site")
		p.run(create + "--group sea-creatures --version v1beta1 --kind Site")
		p.run(create + "--version v1 --kind Lake")
		p.verify("", "apps.Site", "sea-creatures.Site", "Lake")

		p.run("kubebuilder create webhook --make=false --group apps --version v1 --kind Site --defaulting")
		const builtIn = "kubebuilder create api --group core --version v1 --kind Secret --resource=false --controller"
		p.want(p.run("! "+builtIn), "only for the project's own kinds", "Delete internal/controller/core/secret_controller.go,")
		p.run("rm internal/controller/core/secret_controller.go && " + builtIn + " --plugins go/v4 && go build ./...")
	})

	t.Run("namespaced", func(t *testing.T) {
		p := user.start(t, strings.TrimSpace(start)+" --namespaced")
		p.run("kubebuilder create api --make=false --group web --version v1 --kind Site --resource --controller")
		p.verify("shop-system", "Site")
	})

	t.Run("without go/v4", func(t *testing.T) {
		p := user.in(t)
		p.want(p.run("! kubebuilder init --plugins espalier/v1"), "must come after go/v4")
	})
}
