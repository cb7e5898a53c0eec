package chart

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// defaultKubeVersion is that of `helm template` in the Helm of go.mod. Helm's own variable says 1.20 in a test.
const defaultKubeVersion = "v1.37.0"

// A job is one call of Render or Recover, which may need several executions.
type job struct {
	chart   *Chart
	in      Input
	values  []byte // as JSON, so that each execution has a copy
	answers map[question][]*unstructured.Unstructured

	// For Recover.
	recovering bool
	unseen     map[string]bool // objects that lookup does not find
	avoid      store           // values that new ones must differ from
}

func (c *Chart) newJob(in Input) (*job, error) {
	if in.Now.IsZero() {
		in.Now = time.Now()
	}
	if err := chartutil.ValidateReleaseName(in.Release); err != nil {
		return nil, fmt.Errorf("the release cannot be named %q: a name has at most 53 lower-case letters, digits, dashes and dots", in.Release)
	}
	values, err := json.Marshal(in.Values)
	if err != nil {
		return nil, fmt.Errorf("the values are not JSON: %w", err)
	}
	return &job{chart: c, in: in, values: values, answers: map[question][]*unstructured.Unstructured{}}, nil
}

// Render renders the chart. It returns soon after ctx ends.
func (c *Chart) Render(ctx context.Context, in Input) (*Output, error) {
	j, err := c.newJob(in)
	if err != nil {
		return nil, err
	}
	stored, err := decodeStore(in.Generated)
	if err != nil {
		return nil, err
	}
	e, out, err := j.settle(ctx, stored)
	if err != nil {
		return nil, err
	}
	e.applyPins(out)
	if out.Generated, err = e.store.encode(e.used); err != nil {
		return nil, err
	}
	out.Changed = !maps.EqualFunc(out.Generated, in.Generated, bytes.Equal)
	for key := range e.used {
		if due := e.store[key].RenewAt; !due.IsZero() && (out.RenewAt.IsZero() || due.Before(out.RenewAt)) {
			out.RenewAt = due
		}
	}
	digest := sha256.New()
	for _, object := range out.all() {
		digest.Write(encode(object.Object))
	}
	out.Digest = hex.EncodeToString(digest.Sum(nil))
	return out, nil
}

// settle executes the templates until they need no new value, so that the output is also that of the next render.
// With all values stored, that is once.
func (j *job) settle(ctx context.Context, stored store) (*execution, *Output, error) {
	const maxExecutions = 8
	current, followed := maps.Clone(stored), false
	for n := 1; ; n++ {
		e := j.newExecution(ctx, current)
		out, err := e.run()
		if len(e.lost) > 0 && n < maxExecutions { // the templates were given an empty certificate, and may have failed on it
			maps.DeleteFunc(current, func(key string, _ entry) bool { return e.lost[key] })
			continue
		}
		if err != nil {
			return nil, nil, e.hide(err)
		}
		located := e.locate(out)
		if !followed {
			if followed = true; e.follow(stored, located) {
				continue
			}
		}
		if e.dirty == "" {
			maps.DeleteFunc(current, func(key string, v entry) bool { return !e.used[key] && stored[key].Value == nil })
			current.noteFields(located)
			return e, out, nil
		}
		if n >= maxExecutions {
			return nil, nil, fmt.Errorf("the generated value %s has other arguments in each render", e.dirty)
		}
	}
}

// run takes the steps of `helm template`.
func (e *execution) run() (*Output, error) {
	chart := copyChart(e.chart.source)
	capabilities, err := e.capabilities()
	if err != nil {
		return nil, err
	}
	if wanted := chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, capabilities.KubeVersion.String()) {
		return nil, fmt.Errorf("the chart %s needs Kubernetes %s, and this is %s", e.chart.name, wanted, capabilities.KubeVersion.Version)
	}
	top, err := e.merge(chart, capabilities)
	if err != nil {
		return nil, err
	}
	if err := e.chart.validate(chart, top["Values"].(common.Values)); err != nil {
		return nil, err
	}
	rendered, err := engine.Engine{CustomTemplateFuncs: e.funcs()}.RenderWithContext(e.ctx, chart, top)
	if err != nil {
		return nil, e.explain(err)
	}
	return e.collect(chart, rendered)
}

func (j *job) capabilities() (*common.Capabilities, error) {
	version, err := common.ParseKubeVersion(cmp.Or(j.in.KubeVersion, defaultKubeVersion))
	if err != nil {
		return nil, fmt.Errorf("the server's version: %w", err)
	}
	capabilities := common.DefaultCapabilities.Copy()
	if capabilities.KubeVersion = *version; len(j.in.APIs) > 0 {
		capabilities.APIVersions = j.in.APIs
	}
	capabilities.APIVersions = slices.Sorted(slices.Values(capabilities.APIVersions))
	return capabilities, nil
}

// copyChart copies all that Helm's processing of dependencies, or a template, can change.
func copyChart(original *helmchart.Chart) *helmchart.Chart {
	chart, metadata := *original, *original.Metadata
	chart.Metadata, chart.Values = &metadata, runtime.DeepCopyJSON(original.Values)
	metadata.Keywords, metadata.Sources = slices.Clone(metadata.Keywords), slices.Clone(metadata.Sources) // sortAlpha sorts in place
	metadata.Dependencies = slices.Clone(metadata.Dependencies)
	for i, dependency := range metadata.Dependencies {
		metadata.Dependencies[i] = new(*dependency)
		metadata.Dependencies[i].Tags = slices.Clone(dependency.Tags)
	}
	chart.SetDependencies()
	for _, subchart := range original.Dependencies() {
		chart.AddDependency(copyChart(subchart))
	}
	return &chart
}
