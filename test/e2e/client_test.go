//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

func viaNode(t *testing.T, c *cluster.Cluster) http.RoundTripper {
	proxy, err := url.Parse(c.Node.Processes.ProxyURL())
	harness.Must(t, err)
	return &http.Transport{Proxy: http.ProxyURL(proxy)}
}

// user is an application that uses the cluster through its Service, and remembers what it was told.
type user struct {
	transport http.RoundTripper
	url       string

	mu           sync.Mutex
	acknowledged []string // the IDs of documents
	refused      int
	health       map[string]int // how often each colour was seen
}

// call sends a request, and decodes a successful answer into result unless that is nil.
func (u *user) call(ctx context.Context, method, path, body string, result any) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, u.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := u.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case result == nil:
		return nil
	default:
		return json.Unmarshal(answer, result)
	}
}

func (u *user) get(ctx context.Context, path string, result any) error {
	return u.call(ctx, http.MethodGet, path, "", result)
}

// work creates the index as soon as it can, and then writes to it and watches health until ctx ends.
func (u *user) work(ctx context.Context) {
	// The short delay spares the test a minute for each node that leaves for good.
	const index = `{"settings": {"number_of_shards": 3, "number_of_replicas": 1, "unassigned.node_left.delayed_timeout": "20s"}}`
	_ = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := u.call(ctx, http.MethodPut, "/documents", index, nil)
		return err == nil || strings.Contains(err.Error(), "resource_already_exists_exception"), nil
	})
	var both sync.WaitGroup
	both.Go(func() { wait.UntilWithContext(ctx, u.write, 100*time.Millisecond) })
	both.Go(func() { wait.UntilWithContext(ctx, u.checkHealth, 250*time.Millisecond) })
	both.Wait()
}

func (u *user) write(ctx context.Context) {
	acknowledged, refused := u.counts()
	id := strconv.Itoa(acknowledged + refused)
	err := u.call(ctx, http.MethodPut, "/documents/_doc/"+id, `{"id": "`+id+`"}`, nil)
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil {
		u.acknowledged = append(u.acknowledged, id)
	} else {
		u.refused++
	}
}

func (u *user) checkHealth(ctx context.Context) {
	health := struct{ Status string }{"no answer"}
	_ = u.get(ctx, "/_cluster/health", &health) // there is none during an election
	u.mu.Lock()
	defer u.mu.Unlock()
	u.health[health.Status]++
}

func (u *user) counts() (acknowledged, refused int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.acknowledged), u.refused
}

// takeHealth returns the colours seen since the last call.
func (u *user) takeHealth() (seen map[string]int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	seen, u.health = u.health, map[string]int{}
	return seen
}

// lost reads back every acknowledged document, and returns the IDs of those that are not as written.
func (u *user) lost(ctx context.Context) (lost []string, err error) {
	u.mu.Lock()
	acknowledged := slices.Clone(u.acknowledged)
	u.mu.Unlock()
	for ids := range slices.Chunk(acknowledged, 1000) {
		var answer struct {
			Docs []struct {
				Source struct{ ID string } `json:"_source"`
				Error  json.RawMessage
			}
		}
		if err := u.call(ctx, http.MethodPost, "/documents/_mget", `{"ids": ["`+strings.Join(ids, `","`)+`"]}`, &answer); err != nil {
			return nil, err
		}
		for i, id := range ids {
			if answer.Docs[i].Error != nil {
				return nil, fmt.Errorf("read document %s: %s", id, answer.Docs[i].Error)
			}
			if answer.Docs[i].Source.ID != id {
				lost = append(lost, id)
			}
		}
	}
	return lost, nil
}
