package cluster

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/discovery"
)

// Server is what an API server says of itself. Package dependent documents the fields.
type Server struct {
	Version string
	APIs    []string
}

// serverCache lets the passes that ask at the same time share one answer.
type serverCache struct {
	mu      sync.Mutex
	server  Server
	askedAt time.Time
}

func (c *serverCache) get(from discovery.DiscoveryInterface, fresh bool) (Server, error) {
	wanted := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if from == nil || c.askedAt.After(wanted) || !fresh && !c.askedAt.IsZero() {
		return c.server, nil
	}
	askedAt := time.Now()
	server, err := discoverServer(from, c.server)
	if err != nil {
		return Server{}, fmt.Errorf("asking for the API server's version and APIs: %w", err)
	}
	c.server, c.askedAt = server, askedAt
	return server, nil
}

func discoverServer(from discovery.DiscoveryInterface, last Server) (Server, error) {
	version, err := from.ServerVersion()
	if err != nil {
		return Server{}, err
	}
	_, lists, err := from.ServerGroupsAndResources()
	down, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return Server{}, err
	}
	var apis []string
	for _, list := range lists {
		apis = append(apis, list.GroupVersion)
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") {
				apis = append(apis, list.GroupVersion+"/"+resource.Kind)
			}
		}
	}
	// An extension server that is down has not lost its APIs, and what needs them must not be pruned.
	for gv := range down {
		apis = append(apis, gv.String())
		for _, api := range last.APIs {
			if strings.HasPrefix(api, gv.String()+"/") {
				apis = append(apis, api)
			}
		}
	}
	slices.Sort(apis)
	return Server{Version: version.GitVersion, APIs: slices.Compact(apis)}, nil
}
