// Package scripted stands in for OpenSearch where none can run: in the operator's tests
// and in the demo. It models nodes, votes, shards and cluster settings from the pods of
// a Kubernetes cluster, and holds no documents. [Check] keeps its answers true to the real ones.
package scripted

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Server answers for every host NAME-http.NAMESPACE.svc. Dial it in their place, or use it as an HTTP proxy.
type Server struct {
	kube     client.Reader
	clusters sync.Map // of *Cluster, by client.ObjectKey
}

// New returns a server that reads the pods through kube, at each request.
func New(kube client.Reader) *Server { return &Server{kube: kube} }

// Cluster returns the cluster of an OpenSearch resource, which need not exist yet.
func (s *Server) Cluster(key client.ObjectKey) *Cluster {
	c, _ := s.clusters.LoadOrStore(key, &Cluster{
		kube: s.kube, key: key, nodes: map[string]*node{}, used: map[string]bool{}, indices: map[string][]shard{},
		settings: map[string]map[string]string{"persistent": {}, "transient": {}},
	})
	return c.(*Cluster)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, rest, _ := strings.Cut(r.Host, "-http.")
	namespace, _, found := strings.Cut(rest, ".svc")
	if !found {
		http.Error(w, "no such Service", http.StatusBadGateway)
		return
	}
	s.Cluster(client.ObjectKey{Namespace: namespace, Name: name}).ServeHTTP(w, r)
}

type fields = map[string]any

func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // one that is cut short does not parse
	c.mu.Lock()
	defer c.mu.Unlock()
	code, answer := c.answer(r, body)
	if reason, refused := answer.(string); refused {
		answer = fields{"status": code, "error": fields{"type": "exception", "reason": reason}}
	} else if r.Method != http.MethodGet {
		c.writes = append(c.writes, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.URL.RequestURI(), body)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	if answer != nil {
		_ = json.NewEncoder(w).Encode(answer) // the client may have gone
	}
}

// answer returns a string for the reason of a refusal.
func (c *Cluster) answer(r *http.Request, body []byte) (int, any) {
	if err := c.follow(r.Context()); err != nil {
		return http.StatusBadGateway, err.Error()
	}
	if c.manager == nil {
		return http.StatusServiceUnavailable, "no cluster manager"
	}
	route := r.Method + " " + r.URL.Path
	if c.script.Refuse != "" && strings.Contains(route, c.script.Refuse) {
		return http.StatusInternalServerError, "as scripted"
	}
	switch index := strings.TrimPrefix(r.URL.Path, "/"); {
	case route == "GET /_cluster/health":
		return http.StatusOK, c.health()
	case route == "GET /_cat/nodes":
		var nodes []fields
		for _, n := range c.nodes {
			nodes = append(nodes, fields{"name": n.name, "version": n.version})
		}
		return http.StatusOK, nodes
	case strings.HasPrefix(route, "GET /_cluster/state/"):
		return http.StatusOK, c.state()
	case route == "GET /_cluster/settings" && c.script.Starting:
		return http.StatusOK, fields{}
	case route == "GET /_cluster/settings":
		return http.StatusOK, c.settings
	case route == "PUT /_cluster/settings":
		return c.putSettings(body)
	case route == "POST /_flush":
		return http.StatusOK, fields{}
	case route == "POST /_cluster/voting_config_exclusions":
		c.excluded = append(c.excluded, r.URL.Query().Get("node_names"))
		return http.StatusOK, nil
	case route == "DELETE /_cluster/voting_config_exclusions":
		present := slices.ContainsFunc(c.sorted(), func(n *node) bool { return slices.Contains(c.excluded, n.name) })
		if present && r.URL.Query().Get("wait_for_removal") != "false" {
			return http.StatusInternalServerError, "timed out waiting for the nodes' removal"
		}
		c.excluded = nil
		return http.StatusOK, nil
	case strings.HasPrefix(index, "_"):
	case r.Method == http.MethodPut:
		return c.putIndex(index, body)
	case r.Method == http.MethodDelete:
		delete(c.indices, index)
		return http.StatusOK, fields{"acknowledged": true}
	}
	return http.StatusBadRequest, route + " is not scripted"
}

func (c *Cluster) putIndex(name string, body []byte) (int, any) {
	var index struct {
		Settings struct {
			Shards   int `json:"number_of_shards"`
			Replicas int `json:"number_of_replicas"`
		}
	}
	if err := json.Unmarshal(body, &index); err != nil {
		return http.StatusBadRequest, err.Error()
	}
	c.addIndex(name, index.Settings.Shards, index.Settings.Replicas)
	return http.StatusOK, fields{"acknowledged": true}
}

func (c *Cluster) health() fields {
	if c.script.Starting {
		return fields{"status": "red"}
	}
	status, count := "green", map[string]int{}
	for s := range c.shards {
		for _, replica := range s {
			if count[replica.state]++; !replica.active() && status == "green" {
				status = "yellow"
			}
		}
		if !s[0].active() {
			status = "red"
		}
	}
	dataNodes := slices.DeleteFunc(c.sorted(), func(n *node) bool { return !n.data })
	return fields{
		"status": status, "number_of_data_nodes": len(dataNodes),
		"unassigned_shards": count[unassigned], "initializing_shards": count[initializing], "relocating_shards": count[relocating],
	}
}

func (c *Cluster) state() fields {
	nodes, indices, excluded := fields{}, fields{}, []fields{}
	for id, n := range c.nodes {
		nodes[id] = fields{"name": n.name}
	}
	for _, name := range c.excluded {
		excluded = append(excluded, fields{"node_name": name})
	}
	for name, index := range c.indices {
		shards := map[int][]fields{}
		for number, s := range index {
			for _, replica := range s {
				shards[number] = append(shards[number], fields{"state": replica.state, "node": replica.node, "relocating_node": replica.destination})
			}
		}
		indices[name] = fields{"shards": shards}
	}
	blocks := fields{}
	if c.script.Starting {
		indices, blocks = fields{}, fields{"global": fields{"1": fields{"description": "state not recovered / initialized"}}}
	}
	return fields{
		"cluster_manager_node": c.manager.id, "blocks": blocks, "nodes": nodes, "routing_table": fields{"indices": indices},
		"metadata": fields{"cluster_coordination": fields{"last_committed_config": c.voters, "voting_config_exclusions": excluded}},
	}
}
