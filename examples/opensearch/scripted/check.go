package scripted

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opensearch-project/opensearch-go/v4"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// Check makes each request that the operator makes, and tests what the operator relies on
// in the answer. It passes against a [Server] and against real OpenSearch alike.
//
// It needs a green cluster of three data nodes that vote, made by an operator that is now
// stopped, with an index that has one replica. If it passes, it leaves that as it found it.
func Check(t *testing.T, transport http.RoundTripper, baseURL string) {
	api, err := admin.New(opensearch.Config{Addresses: []string{baseURL}, Transport: transport})
	c := contract{t, api, transport, baseURL}
	c.must(err)
	ctx := t.Context()

	state := c.await("three green voters, and replicas of all shards", func(s *admin.State) bool { return atRest(s) && len(s.LastCopy) == 0 })
	if !slices.Contains(state.Nodes, state.Manager) || len(state.Shards) == 0 {
		t.Fatalf("want a manager and shards; got %+v", state)
	}
	versions, err := api.Versions(ctx)
	c.must(err)
	for _, node := range state.Nodes {
		if _, err := version.ParseSemantic(versions[node]); err != nil || len(versions) != len(state.Nodes) {
			t.Errorf("the nodes %q have the versions %q", state.Nodes, versions)
		}
	}
	c.must(api.Flush(ctx))
	c.settings()
	c.allocation()

	node := state.Manager
	c.set(admin.Drained, "no-such-pod,"+node)
	c.await(node+" to be empty", func(s *admin.State) bool { return s.Shards[node] == 0 && atRest(s) })
	c.set(admin.Drained, "")

	c.must(api.ExcludeVoter(ctx, node))
	c.await(node+" to give up its vote and its office, and to stay", func(s *admin.State) bool {
		return slices.Equal(s.Excluded, []string{node}) && len(s.Voters) > 0 && !slices.Contains(s.Voters, node) &&
			s.Manager != node && slices.Contains(s.Nodes, node)
	})
	c.must(api.ExcludeVoter(ctx, "no-such-pod"))
	c.await("a node that is absent to be excluded too", func(s *admin.State) bool { return slices.Contains(s.Excluded, "no-such-pod") })
	c.must(api.ClearExcludedVoters(ctx))
	c.await("three green voters again", atRest)
}

func atRest(s *admin.State) bool {
	return s.Status == "green" && !s.Moving() && s.DataNodes == 3 && len(s.Voters) == 3 && len(s.Excluded) == 0
}

type contract struct {
	t         *testing.T
	api       *admin.Client
	transport http.RoundTripper
	url       string
}

func (c contract) settings() {
	const name = "cluster.metadata.contract.check"
	c.send(http.MethodPut, "/_cluster/settings", `{"transient": {"`+name+`": "transient"}}`)
	c.await("a transient setting", func(s *admin.State) bool { return s.Settings[name] == "transient" })
	c.set(name, "a.b c/d")
	c.await("a persistent setting to replace it", func(s *admin.State) bool { return s.Settings[name] == "a.b c/d" })
	c.set(name, "")
	c.await("the setting to go", func(s *admin.State) bool { _, found := s.Settings[name]; return !found })

	err := c.api.Set(c.t.Context(), map[string]string{admin.Allocation: "sometimes"})
	if err == nil || !strings.Contains(err.Error(), "400") || !strings.Contains(strings.ToLower(err.Error()), "sometimes") {
		c.t.Errorf("a bad value gives %v, want a 400 that names it", err)
	}
	for _, value := range []string{"x", ""} {
		if err := c.api.Set(c.t.Context(), map[string]string{noSuchSetting: value}); admin.UnknownSetting(err) != noSuchSetting {
			c.t.Errorf("the value %q for an unknown setting gives %v", value, err)
		}
	}
}

// allocation makes an index with more copies than there are nodes, at first with only primaries allowed.
func (c contract) allocation() {
	c.set(admin.Allocation, admin.Primaries)
	c.send(http.MethodPut, "/contract", `{"settings": {"number_of_shards": 1, "number_of_replicas": 3}}`)
	c.await("a lone primary", func(s *admin.State) bool {
		return s.Status == "yellow" && !s.Moving() && slices.ContainsFunc(s.Nodes, func(node string) bool { return s.LastCopy[node] == "contract[0]" })
	})
	c.set(admin.Allocation, "")
	c.await("a yellow cluster at rest", func(s *admin.State) bool {
		return s.Status == "yellow" && s.Unassigned == 1 && !s.Moving() && len(s.LastCopy) == 0
	})
	c.send(http.MethodDelete, "/contract", "")
}

func (c contract) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c contract) set(name, value string) {
	c.t.Helper()
	c.must(c.api.Set(c.t.Context(), map[string]string{name: value}))
}

func (c contract) send(method, path, body string) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	c.must(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.transport.RoundTrip(request)
	c.must(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		c.t.Fatalf("%s %s: %s", method, path, response.Status)
	}
}

func (c contract) await(what string, holds func(*admin.State) bool) (state *admin.State) {
	c.t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(c.t.Context(), 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		state, last = c.api.State(c.t.Context())
		return last == nil && holds(state), nil
	})
	if err != nil {
		c.t.Fatalf("waiting for %s: the state is %+v, with error %v", what, state, last)
	}
	return state
}
