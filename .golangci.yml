version: "2"

run:
  relative-path-mode: cfg
  build-tags: [compat, e2e, install, kubebuilder, monitoring, opensearch, postgres, published, tutorial]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/espalier/espalier]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  exclusions:
    presets: [std-error-handling]
    rules:
      # What is deprecated in these words is so for authors, and the examples stand for them.
      - linters: [staticcheck]
        text: "SA1019: .* only for Espalier's own use"
        path-except: ^(examples|helm/example)/
  settings:
    misspell:
      locale: UK
      mode: restricted # comments only: identifiers and API fields keep their own spelling
      ignore-rules: [authorization, authorizer, finalize, finalizer, finalizers, finalized, finalizes, artifacts, normalize, summarize] # names in code
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: unused-parameter # a callback's signature is not its author's choice
          disabled: true
    # matcher < eventsource < dependent < workflow/schedule < workflow < workflow/cli < test/cluster < examples < test
    # A package's tests may reach up, to the local cluster or to a workflow that drives it.
    depguard:
      rules:
        matcher:
          files: ["${base-path}/matcher/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/eventsource, desc: imports point down}
            - {pkg: github.com/espalier/espalier/dependent, desc: imports point down}
            - {pkg: github.com/espalier/espalier/workflow, desc: imports point down}
        eventsource:
          files: ["${base-path}/eventsource/**", "${base-path}/internal/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/dependent, desc: imports point down}
            - {pkg: github.com/espalier/espalier/workflow, desc: imports point down}
        dependent:
          files: ["${base-path}/dependent/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/workflow, desc: imports point down}
        kinds:
          files: ["${base-path}/dependent/value.go", "${base-path}/dependent/ref.go", "${base-path}/dependent/external.go", "${base-path}/dependent/task.go", "${base-path}/dependent/job.go", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/, desc: a built-in kind has only what an author's has}
        engine:
          files: ["${base-path}/internal/engine/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/cluster, desc: the engine knows only the graph}
            - {pkg: github.com/espalier/espalier/internal/objects, desc: the engine knows only the graph}
            - {pkg: github.com/espalier/espalier/internal/primary, desc: the engine knows only the graph}
            - {pkg: github.com/espalier/espalier/internal/stamp, desc: the engine knows only the graph}
            - {pkg: github.com/espalier/espalier/internal/apply, desc: the engine knows only the graph}
            - {pkg: github.com/espalier/espalier/matcher, desc: the engine knows only the graph}
        objects:
          files: ["${base-path}/internal/objects/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/engine, desc: objects know nothing of edges}
            - {pkg: github.com/espalier/espalier/internal/walk, desc: objects know nothing of edges}
        primary:
          files: ["${base-path}/internal/primary/**", "${base-path}/internal/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/engine, desc: the primary and the cluster know nothing of dependents}
            - {pkg: github.com/espalier/espalier/internal/objects, desc: the primary and the cluster know nothing of dependents}
        report:
          files: ["${base-path}/internal/report/**", "${base-path}/internal/content/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/engine, desc: they work on data alone}
            - {pkg: github.com/espalier/espalier/internal/objects, desc: they work on data alone}
            - {pkg: github.com/espalier/espalier/internal/primary, desc: they work on data alone}
            - {pkg: github.com/espalier/espalier/internal/cluster, desc: they work on data alone}
        schedule:
          files: ["${base-path}/workflow/schedule/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/workflow$, desc: imports point down}
            - {pkg: github.com/espalier/espalier/workflow/workflowtest, desc: imports point down}
        below-cli:
          files: ["${base-path}/workflow/**", "!${base-path}/workflow/cli/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/workflow/cli, desc: imports point down}
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/dependent, desc: imports point down}
            - {pkg: github.com/espalier/espalier/workflow, desc: imports point down}
        library:
          files: ["$all", "!${base-path}/test/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - {pkg: github.com/espalier/espalier/test/, desc: imports point down}
            - {pkg: github.com/espalier/espalier/examples/, desc: imports point down}
        cluster:
          files: ["${base-path}/test/cluster/**"]
          deny:
            - {pkg: github.com/espalier/espalier/examples/, desc: imports point down}
        helm:
          files: ["${base-path}/helm/**"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/, desc: another module has only the public API}
            - {pkg: helm.sh/helm/v4/pkg/action, desc: "it would bring kubectl, the registries and the SQL drivers"}
        helm-example:
          files: ["${base-path}/helm/example/**"]
          deny:
            - {pkg: github.com/espalier/espalier/helm/internal/, desc: examples use the public API alone}
        chart:
          files: ["${base-path}/helm/internal/chart/**"]
          deny:
            - {pkg: github.com/espalier/espalier/, desc: a chart knows nothing of passes}
        root:
          files: ["$all", "!${base-path}/helm/**"]
          deny:
            - {pkg: helm.sh/, desc: users of the root module download nothing of Helm}
            - {pkg: github.com/espalier/espalier/helm, desc: users of the root module download nothing of Helm}
        examples:
          files: ["${base-path}/examples/**"]
          deny:
            - {pkg: github.com/espalier/espalier/internal/, desc: examples use the public API alone}
