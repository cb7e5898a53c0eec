package kinds

import (
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// DiscoveryOf returns the discovery client that c brings along, or nil.
func DiscoveryOf(c client.Client) discovery.DiscoveryInterface {
	if has, is := c.(interface {
		Discovery() discovery.DiscoveryInterface
	}); is {
		return has.Discovery()
	}
	return nil
}
