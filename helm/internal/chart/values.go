package chart

import (
	"encoding/json"
	"fmt"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
)

// merge takes the disabled subcharts out of a chart, and returns what its templates are given as the dot.
func (j *job) merge(chart *helmchart.Chart, capabilities *common.Capabilities) (common.Values, error) {
	overrides := map[string]any{}
	if err := json.Unmarshal(j.values, &overrides); err != nil {
		return nil, err
	}
	replaceLeaves(overrides, mask)
	if err := chartutil.ProcessDependencies(chart, overrides); err != nil {
		return nil, fmt.Errorf("the values of a subchart: %w", err)
	}
	top, err := commonutil.ToRenderValuesWithSchemaValidation(chart, overrides, common.ReleaseOptions{
		Name: j.in.Release, Namespace: j.in.Namespace, Revision: max(1, j.in.Revision), IsInstall: !j.in.Upgrade, IsUpgrade: j.in.Upgrade,
	}, capabilities, true)
	if err != nil {
		return nil, fmt.Errorf("the values of a subchart: %w", err)
	}
	replaceLeaves(top["Values"].(common.Values), unmask)
	return top, nil
}

// masked stands for a given value while Helm merges. Where a value clashes with a table,
// Helm prints it to the standard logger or into its error, and it may be a password.
type masked struct{ Value any }

// Format implements [fmt.Formatter], since Helm also uses verbs that ignore a String method.
func (masked) Format(to fmt.State, _ rune) { _, _ = fmt.Fprint(to, hidden) }

func mask(value any) any {
	switch value.(type) {
	case nil, bool: // Helm reads these: one removes a default, and the other is a subchart's condition
		return value
	}
	return masked{value}
}

func unmask(value any) any {
	if m, is := value.(masked); is {
		return m.Value
	}
	return value
}

// replaceLeaves replaces all that is no table. Helm merges no lists, so a list is a leaf.
func replaceLeaves(table map[string]any, replace func(any) any) {
	for key, value := range table {
		if below, is := value.(map[string]any); is {
			replaceLeaves(below, replace)
		} else {
			table[key] = replace(value)
		}
	}
}
