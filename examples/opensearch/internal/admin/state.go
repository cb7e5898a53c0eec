package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	api "github.com/opensearch-project/opensearch-go/v4/opensearchapi"
)

// errStarting is for the time after a first election, when the manager has not yet loaded the
// state from its disk. It then answers that health is red, and that there are no shards or settings.
var errStarting = errors.New("the cluster has not recovered its state yet")

// startingBlock is the ID of the global block that is in force during that time.
const startingBlock = "1"

// Health is what a cluster that has a manager says of itself.
type Health struct {
	Status    string `json:"status"`
	DataNodes int    `json:"number_of_data_nodes"`

	Unassigned   int `json:"unassigned_shards"`
	Initializing int `json:"initializing_shards"`
	Relocating   int `json:"relocating_shards"`
	Delayed      int `json:"delayed_unassigned_shards"`
	Fetches      int `json:"number_of_in_flight_fetch"`
	Tasks        int `json:"number_of_pending_tasks"`
}

// Moving reports whether shards are still finding their places. If not, a yellow
// cluster is as healthy as it can get.
func (h Health) Moving() bool { return h.Initializing+h.Relocating+h.Delayed+h.Fetches+h.Tasks > 0 }

// Health returns the cluster's health.
func (c *Client) Health(ctx context.Context) (health Health, err error) {
	err = c.do(ctx, "reading the health", api.ClusterHealthReq{}, &health)
	switch {
	case err == nil && health.Status == "":
		err = errors.New("the answer about health has no status")
	case health.Status == "red" && health.Unassigned+health.Initializing == 0:
		err = fmt.Errorf("reading the health: %w", errStarting)
	}
	return health, err
}

// Versions returns the version of each node in the cluster, by its name.
func (c *Client) Versions(ctx context.Context) (map[string]string, error) {
	var nodes []struct{ Name, Version string }
	err := c.do(ctx, "listing the nodes", api.CatNodesReq{Params: api.CatNodesParams{H: []string{"name", "version"}}}, &nodes)
	versions := map[string]string{}
	for _, node := range nodes {
		versions[node.Name] = node.Version
	}
	return versions, err
}

// State is what an operation must know before it takes a node out. Nodes go by their names.
type State struct {
	Health
	Settings map[string]string
	Nodes    []string
	// Manager is the elected cluster manager.
	Manager string
	// Voters are the nodes present whose votes count, and Excluded the voting exclusions.
	Voters, Excluded []string
	// Shards counts the copies on each node, with those that are arriving or leaving.
	Shards map[string]int
	// LastCopy names, for a node, a shard that should have replicas and is started there alone.
	LastCopy map[string]string
}

type shardCopy struct {
	State, Node string
	Destination string `json:"relocating_node"`
}

// State returns the cluster's state. Nodes, votes and shards are from one moment.
func (c *Client) State(ctx context.Context) (*State, error) {
	var answer struct {
		Manager  string `json:"cluster_manager_node"`
		Blocks   struct{ Global map[string]any }
		Nodes    map[string]struct{ Name string }
		Metadata struct {
			Coordination struct {
				Voters   []string `json:"last_committed_config"`
				Excluded []struct {
					Name string `json:"node_name"`
				} `json:"voting_config_exclusions"`
			} `json:"cluster_coordination"`
		}
		Routing struct {
			Indices map[string]struct{ Shards map[string][]shardCopy }
		} `json:"routing_table"`
	}
	err := c.do(ctx, "listing the shards", api.ClusterStateReq{
		Metrics: []string{"cluster_manager_node", "blocks", "nodes", "metadata", "routing_table"},
		Params:  api.ClusterStateParams{FilterPath: []string{"cluster_manager_node", "blocks.global", "nodes.*.name", "metadata.cluster_coordination", "routing_table"}},
	}, &answer)
	if err != nil {
		return nil, err
	}
	if len(answer.Nodes) == 0 { // an empty answer must not pass for empty nodes
		return nil, errors.New("the cluster's state has no nodes")
	}
	if answer.Blocks.Global[startingBlock] != nil {
		return nil, fmt.Errorf("listing the shards: %w", errStarting)
	}

	state := &State{Manager: answer.Nodes[answer.Manager].Name, Shards: map[string]int{}, LastCopy: map[string]string{}}
	for id, node := range answer.Nodes {
		state.Nodes = append(state.Nodes, node.Name)
		if slices.Contains(answer.Metadata.Coordination.Voters, id) {
			state.Voters = append(state.Voters, node.Name)
		}
	}
	for _, node := range answer.Metadata.Coordination.Excluded {
		state.Excluded = append(state.Excluded, node.Name)
	}
	for name, index := range answer.Routing.Indices {
		for number, copies := range index.Shards {
			var started []string
			for _, shard := range copies {
				node := answer.Nodes[shard.Node].Name
				state.Shards[node]++
				state.Shards[answer.Nodes[shard.Destination].Name]++
				if shard.State == "STARTED" || shard.State == "RELOCATING" {
					started = append(started, node)
				}
			}
			if len(started) == 1 && len(copies) > 1 { // max, so that the same shard is named each time
				state.LastCopy[started[0]] = max(state.LastCopy[started[0]], fmt.Sprintf("%s[%s]", name, number))
			}
		}
	}
	delete(state.Shards, "")

	if state.Settings, err = c.Settings(ctx); err != nil {
		return nil, err
	}
	// Health comes last, so that it shows what those settings have set off.
	if state.Health, err = c.Health(ctx); err != nil {
		return nil, err
	}
	return state, nil
}
