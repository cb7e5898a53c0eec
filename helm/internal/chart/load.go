package chart

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
)

// Load reads the chart whose Chart.yaml is at the root of files.
func Load(files fs.FS) (*Chart, error) {
	if files == nil {
		return nil, errors.New("there are no files")
	}
	if _, err := fs.Stat(files, chartutil.ChartfileName); err != nil {
		if below, _ := fs.Glob(files, "*/"+chartutil.ChartfileName); len(below) > 0 {
			return nil, fmt.Errorf("there is no Chart.yaml at the root; use fs.Sub(files, %q)", path.Dir(below[0]))
		}
		return nil, fmt.Errorf("there is no Chart.yaml at the root: %w", err)
	}
	c, spent := &Chart{schemas: map[string]*jsonschema.Schema{}, timeLimit: maxRenderTime}, &budget{}
	tree, err := spent.readTree(files)
	if err != nil {
		return nil, err
	}
	if c.source, err = c.load(tree, "", spent); err != nil {
		return nil, err
	}
	c.name = c.source.Name()
	if isLibrary(c.source) {
		return nil, fmt.Errorf("%s is a library chart, which cannot be installed", c.name)
	}
	return c, nil
}

func isLibrary(c *helmchart.Chart) bool { return strings.EqualFold(c.Metadata.Type, "library") }

// isPartial says that a template is only ever included.
func isPartial(name string) bool { return strings.HasPrefix(path.Base(name), "_") }

// load loads the chart in one folder. Helm would do the subcharts too, but in no fixed order, outside
// the budget, and with errors that name no path.
func (c *Chart) load(files []*file, folder string, spent *budget) (*helmchart.Chart, error) {
	var own []*file
	below := map[string][]*file{}
	for _, f := range files {
		if rest, ok := strings.CutPrefix(f.Name, "charts/"); ok && path.Ext(rest) != ".prov" {
			name, inside, _ := strings.Cut(rest, "/")
			below[name] = append(below[name], &file{Name: inside, Data: f.Data})
		} else {
			own = append(own, f)
		}
	}
	loaded, err := c.loadOwn(own, folder)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(below)) {
		if strings.IndexAny(name, "_.") == 0 {
			continue
		}
		where, files := folder+"charts/"+name, below[name]
		if strings.Count(where, "charts/") > maxChartDepth {
			return nil, fmt.Errorf("%s: subcharts are nested more than %d deep", where, maxChartDepth)
		}
		if path.Ext(name) == ".tgz" {
			if files, err = spent.unpack(files[0].Data); err != nil {
				return nil, fmt.Errorf("%s: %w", where, err)
			}
		}
		subchart, err := c.load(files, where+"/", spent)
		if err != nil {
			return nil, err
		}
		loaded.AddDependency(subchart)
	}
	if err := checkDependencies(loaded); err != nil {
		return nil, fmt.Errorf("%sChart.yaml: %w", folder, err)
	}
	return loaded, nil
}

// loadOwn loads a chart without its subcharts.
func (c *Chart) loadOwn(files []*file, folder string) (*helmchart.Chart, error) {
	for _, f := range files {
		if err := clean(f, folder); err != nil {
			return nil, err
		}
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, fmt.Errorf("%sChart.yaml: %w", folder, err)
	}
	if version := loaded.Metadata.APIVersion; version != helmchart.APIVersionV1 && version != helmchart.APIVersionV2 {
		return nil, fmt.Errorf("%sChart.yaml: apiVersion is %q, and must be v1 or v2", folder, version)
	}
	if loaded.Schema != nil {
		if c.schemas[string(loaded.Schema)], err = compileSchema(loaded.Schema); err != nil {
			return nil, fmt.Errorf("%s%s: %w", folder, chartutil.SchemafileName, err)
		}
	}
	for _, t := range loaded.Templates {
		c.partials = c.partials || isPartial(t.Name)
		if isLibrary(loaded) && !isPartial(t.Name) {
			continue // Helm ignores it
		}
		text, err := rewrite(folder+t.Name, string(t.Data), !isPartial(t.Name))
		if err != nil {
			return nil, errors.New(strings.TrimPrefix(err.Error(), "template: "))
		}
		t.Data = []byte(text)
	}
	loaded.Raw = nil
	return loaded, nil
}

// clean makes plain text of a file that Helm parses, and checks its YAML while a line can still be named.
// Any other file is data for .Files, and keeps its bytes.
func clean(f *file, folder string) (err error) {
	isYAML := slices.Contains([]string{"Chart.yaml", "Chart.lock", "values.yaml", "requirements.yaml", "requirements.lock"}, f.Name) ||
		strings.HasPrefix(f.Name, "crds/") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(f.Name)))
	if !isYAML && f.Name != chartutil.SchemafileName && !strings.HasPrefix(f.Name, "templates/") {
		return nil
	}
	if f.Data, err = plainText(f.Data); err != nil {
		return fmt.Errorf("%s%s: %w", folder, f.Name, err)
	}
	if isYAML {
		_, err = source{file: folder + f.Name, text: string(f.Data)}.documents()
	}
	return err
}

func checkDependencies(c *helmchart.Chart) error {
	for _, wanted := range c.Metadata.Dependencies {
		var versions []string
		for _, subchart := range c.Dependencies() {
			if subchart.Name() == wanted.Name {
				versions = append(versions, subchart.Metadata.Version)
			}
		}
		if versions == nil {
			return fmt.Errorf("the subchart %s is not in charts/; run helm dependency build", wanted.Name)
		}
		// Helm takes a subchart of another version, but then drops its alias without a word.
		if wanted.Alias != "" && !slices.ContainsFunc(versions, func(v string) bool { return chartutil.IsCompatibleRange(wanted.Version, v) }) {
			return fmt.Errorf("%s needs version %q of the subchart %s, but charts/ has %s; run helm dependency update",
				wanted.Alias, wanted.Version, wanted.Name, strings.Join(versions, ", "))
		}
	}
	return nil
}
