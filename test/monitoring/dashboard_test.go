//go:build monitoring

package monitoring_test

import (
	"encoding/json"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/espalier/espalier/test/harness"
)

var (
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	inLegend    = regexp.MustCompile(`{{(\w+)}}`)
)

// checkDashboard asks what Grafana would: the values of the variables, and then each query with all of them chosen.
func checkDashboard(t *testing.T, p *prometheus) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	text, err := os.ReadFile("../../monitoring/dashboard.json")
	harness.Must(t, err)
	harness.Must(t, json.Unmarshal(text, &dashboard))

	chosen := []string{"$__rate_interval", (4 * minute).String()}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "datasource" {
			continue
		}
		match := labelValues.FindStringSubmatch(strings.NewReplacer(chosen...).Replace(variable.Query))
		if match == nil {
			t.Fatalf("the query of $%s is not a label_values", variable.Name)
		}
		var values []string
		if harness.Must(t, p.get(t.Context(), "label/"+match[2]+"/values", url.Values{"match[]": {match[1]}}, &values)); len(values) == 0 {
			t.Fatalf("$%s has no values", variable.Name)
		}
		chosen = append(chosen, "$"+variable.Name, "("+strings.Join(values, "|")+")")
	}

	var queries int
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries++
			result := p.history(t, strings.NewReplacer(chosen...).Replace(target.Expr))
			if !slices.ContainsFunc(result, risesAboveZero) {
				t.Errorf("%s: none of the %d series of %s is ever above zero", panel.Title, len(result), target.Expr)
			}
			for _, label := range inLegend.FindAllStringSubmatch(target.LegendFormat, -1) {
				if slices.ContainsFunc(result, func(s series) bool { return s.Metric[label[1]] == "" }) {
					t.Errorf("%s: its legend has %s, which a series lacks", panel.Title, label[0])
				}
			}
		}
	}
	if t.Logf("%d queries", queries); queries == 0 {
		t.Error("the dashboard is empty")
	}
}

func risesAboveZero(s series) bool {
	return slices.ContainsFunc(s.Values, func(point [2]any) bool {
		value, err := strconv.ParseFloat(point[1].(string), 64)
		return err == nil && value > 0
	})
}
