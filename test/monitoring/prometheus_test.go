//go:build monitoring

package monitoring_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

const (
	rulesFile = "../../monitoring/alerts.yaml"
	// minute is how long one of the rules' minutes takes here.
	minute = time.Second
)

func program(t *testing.T, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs Prometheus")
	}
	path, err := exec.LookPath(filepath.Join(os.Getenv("PROMETHEUS_BIN"), name))
	if err != nil {
		t.Fatalf("%v: run `make test-monitoring`, or set PROMETHEUS_BIN to a folder that holds prometheus and promtool", err)
	}
	return path
}

func TestTheRulesAsTheyAreShipped(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", rulesFile}, {"test", "rules", "testdata/alerts_test.yaml"}} {
		if out, err := exec.CommandContext(t.Context(), program(t, "promtool"), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

// shortened turns the minutes of the rules into seconds: "5m" into "5s", and "5 * 60" into "5".
func shortened(rules []byte) []byte {
	rules = regexp.MustCompile(`\b(\d+)m\b`).ReplaceAll(rules, []byte("${1}s"))
	return regexp.MustCompile(`\b(\d+) \* 60\b`).ReplaceAll(rules, []byte("$1"))
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// prometheus is a server that runs until its test ends.
type prometheus struct {
	address string
	began   time.Time
}

// startPrometheus returns once the target has been scraped, as the job "operator".
func startPrometheus(t *testing.T, target string) *prometheus {
	t.Helper()
	dir, p := t.TempDir(), &prometheus{address: freeAddress(t), began: time.Now()}
	rules, err := os.ReadFile(rulesFile)
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "alerts.yaml"), shortened(rules), 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: %[1]s, evaluation_interval: %[1]s}
rule_files: [alerts.yaml]
scrape_configs: [{job_name: operator, static_configs: [{targets: [%q]}]}]
`, minute/2, target), 0o600))

	log, err := os.Create(filepath.Join(dir, "log"))
	harness.Must(t, err)
	cmd := exec.Command(program(t, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+p.address)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(t, cmd.Start())
	t.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of Prometheus:\n%s", text)
		}
	})
	p.await(t, "up == 1", true)
	return p
}

// series is one of a query's results. Values is set only for a range.
type series struct {
	Metric map[string]string
	Values [][2]any
}

func (p *prometheus) get(ctx context.Context, path string, parameters url.Values, data any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address+"/api/v1/"+path+"?"+parameters.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil || body.Error == "" {
		return err
	}
	return fmt.Errorf("%v: %s", parameters, body.Error)
}

// await waits until a query has a result, or until it has none.
func (p *prometheus) await(t *testing.T, query string, some bool) {
	t.Helper()
	cluster.Eventually(t, query, func(ctx context.Context) error {
		var data struct{ Result []series }
		if err := p.get(ctx, "query", url.Values{"query": {query}}, &data); err != nil || len(data.Result) > 0 == some {
			return err
		}
		return fmt.Errorf("it gives %v", data.Result)
	})
}

// history returns what a query has given since the server's start, at twice the rate of its scrapes.
func (p *prometheus) history(t *testing.T, query string) []series {
	t.Helper()
	var data struct{ Result []series }
	harness.Must(t, p.get(t.Context(), "query_range", url.Values{
		"query": {query}, "start": {p.began.Format(time.RFC3339Nano)}, "end": {time.Now().Format(time.RFC3339Nano)},
		"step": {strconv.FormatFloat(minute.Seconds()/4, 'f', -1, 64)},
	}, &data))
	return data.Result
}
