// Package admin makes the operator's requests to OpenSearch.
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/opensearch-project/opensearch-go/v4"
	api "github.com/opensearch-project/opensearch-go/v4/opensearchapi"
)

// The cluster settings that an operation puts in force for its duration.
const (
	// Allocation is Primaries while a node restarts, so that its replicas wait for it.
	Allocation = "cluster.routing.allocation.enable"
	Primaries  = "primaries"
	// Drained lists the pods that must give up their shards. It filters on a node
	// attribute of our own, which leaves exclude._name to administrators.
	Drained = "cluster.routing.allocation.exclude.pod"
)

// Archived starts the name of a setting that a newer version has put aside. It has no
// effect, except that OpenSearch refuses any change of the settings that leaves it there.
const Archived = "archived."

// timeout is short, since a cluster with no manager makes a request wait for one.
const timeout, flushTimeout = 10 * time.Second, time.Minute

// Client reaches one cluster. No method retries.
type Client struct{ client *opensearch.Client }

// New returns a client. It sends nothing yet.
func New(config opensearch.Config) (*Client, error) {
	config.DisableRetry = true
	client, err := opensearch.NewClient(config)
	return &Client{client}, err
}

func (c *Client) do(ctx context.Context, what string, request opensearch.Request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.send(ctx, what, request, answer)
}

func (c *Client) send(ctx context.Context, what string, request opensearch.Request, answer any) error {
	response, err := c.client.Do(ctx, request, answer)
	if response != nil {
		defer response.Body.Close()
	}
	if err == nil && response.IsError() {
		err = fmt.Errorf("%d %s", response.StatusCode, http.StatusText(response.StatusCode))
		if refusal, explained := errors.AsType[*opensearch.StructError](opensearch.ParseError(response)); explained {
			err = fmt.Errorf("%w: %s: %s", err, refusal.Err.Type, refusal.Err.Reason)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// Settings returns the cluster settings that are in force and not defaults, by flat name.
func (c *Client) Settings(ctx context.Context) (map[string]string, error) {
	var answer struct{ Persistent, Transient map[string]any }
	request := api.ClusterGetSettingsReq{Params: api.ClusterGetSettingsParams{FlatSettings: new(true)}}
	err := c.do(ctx, "reading the cluster settings", request, &answer)
	settings := map[string]string{}
	for _, layer := range []map[string]any{answer.Persistent, answer.Transient} {
		for name, value := range layer {
			settings[name] = fmt.Sprint(value)
		}
	}
	return settings, err
}

// Set makes settings persistent, and drops the transient ones that would override
// them. An empty value restores the default. It drops all that are [Archived].
func (c *Client) Set(ctx context.Context, settings map[string]string) error {
	persistent, transient := map[string]any{Archived + "*": nil}, map[string]any{Archived + "*": nil}
	for name, value := range settings {
		if persistent[name], transient[name] = value, nil; value == "" {
			persistent[name] = nil
		}
	}
	body, err := json.Marshal(map[string]any{"persistent": persistent, "transient": transient})
	if err != nil {
		return err
	}
	var answer struct{ Acknowledged bool }
	err = c.do(ctx, "changing the cluster settings", api.ClusterPutSettingsReq{Body: bytes.NewReader(body)}, &answer)
	if err == nil && !answer.Acknowledged {
		return errors.New("not every node has acknowledged the cluster settings")
	}
	return err
}

var notRecognized = regexp.MustCompile(`setting \[(\S+)\], not recognized`)

// UnknownSetting returns the name for which [Client.Set] was refused, if the cluster does not know that setting.
func UnknownSetting(err error) string {
	if found := notRecognized.FindStringSubmatch(fmt.Sprint(err)); found != nil {
		return found[1]
	}
	return ""
}

// Flush commits every index, so that a node has little to replay when it starts.
func (c *Client) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	return c.send(ctx, "flushing", api.IndicesFlushReq{}, nil)
}

// ExcludeVoter asks that a node leave the voting configuration. [State.Voters] shows when it has.
func (c *Client) ExcludeVoter(ctx context.Context, node string) error {
	params := api.ClusterPostVotingConfigExclusionsParams{NodeNames: node}
	return c.do(ctx, "excluding "+node+" from voting", api.ClusterPostVotingConfigExclusionsReq{Params: params}, nil)
}

// ClearExcludedVoters lets every node vote again, whether or not the excluded ones have left.
func (c *Client) ClearExcludedVoters(ctx context.Context) error {
	params := api.ClusterDeleteVotingConfigExclusionsParams{WaitForRemoval: new(false)}
	return c.do(ctx, "clearing the voting exclusions", api.ClusterDeleteVotingConfigExclusionsReq{Params: params}, nil)
}
