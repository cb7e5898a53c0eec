package docs_test

import (
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const manual = "https://github.com/espalier/espalier/blob/main/docs/metrics.md#"

func TestEachAlertLinksToItsCure(t *testing.T) {
	files := read(t, "docs/metrics.md", "monitoring/alerts.yaml")
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	if err := yaml.Unmarshal([]byte(files["monitoring/alerts.yaml"]), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("the file has %d groups, and the error %v", len(file.Groups), err)
	}
	page := files["docs/metrics.md"]
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			anchor, inManual := strings.CutPrefix(rule.Annotations["runbook_url"], manual)
			if !inManual || !hasAnchor(page, anchor) {
				t.Errorf("%s: %q is no heading of docs/metrics.md", rule.Alert, anchor)
			} else if row := "[" + rule.Alert + "](#" + anchor + ")"; !strings.Contains(page, row) {
				t.Errorf("the table of alerts lacks %s", row)
			}
		}
	}
}

// The suite that asks a real Prometheus is not part of CI, so this one notices a metric that is renamed.
func TestAlertsAndDashboardUseOnlyWhatTheManualHas(t *testing.T) {
	files := read(t, "docs/metrics.md", "monitoring/alerts.yaml", "monitoring/dashboard.json")
	page, shipped := files["docs/metrics.md"], files["monitoring/alerts.yaml"]+files["monitoring/dashboard.json"]
	metrics := regexp.MustCompile(`\b(?:espalier|workqueue|controller_runtime)_\w+`).FindAllString(shipped, -1)
	if len(metrics) == 0 {
		t.Fatal("they use no metric")
	}
	for _, metric := range metrics {
		if !strings.Contains(page, "`"+strings.TrimSuffix(metric, "_bucket")+"`") {
			t.Errorf("docs/metrics.md lacks %s", metric)
		}
	}
	for _, match := range regexp.MustCompile(regexp.QuoteMeta(manual)+`([\w-]+)`).FindAllStringSubmatch(shipped, -1) {
		if !hasAnchor(page, match[1]) {
			t.Errorf("docs/metrics.md has no heading %q", match[1])
		}
	}
}
