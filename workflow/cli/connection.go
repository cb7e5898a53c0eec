package cli

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/espalier/espalier/internal/kinds"
)

// target is the flags that choose a cluster and a namespace.
type target struct {
	kubeconfig, context, namespace string
	timeout                        time.Duration
}

func targetFlags(command *cobra.Command, namespaceHelp string) *target {
	t, flags := &target{}, command.Flags()
	flags.StringVar(&t.kubeconfig, "kubeconfig", "", "Path to the kubeconfig file, in place of $KUBECONFIG and ~/.kube/config")
	flags.StringVar(&t.context, "context", "", "The kubeconfig context to use")
	flags.StringVarP(&t.namespace, "namespace", "n", "", namespaceHelp)
	flags.DurationVar(&t.timeout, "request-timeout", time.Minute, "How long to wait for each request")
	return t
}

const primaryNamespaceHelp = "The primary's namespace, in place of the context's"

// connection is a client that reads live.
type connection struct {
	client.Client
	discovery discovery.DiscoveryInterface
	resource  string // the primaries'
	namespace string // the one that kubectl would use, or none if they have none
}

// Discovery lets a dependent ask for the server's version.
func (c *connection) Discovery() discovery.DiscoveryInterface { return c.discovery }

func (o *operator[P]) connect(t *target) (*connection, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = t.kubeconfig
	// In front of the command, --kubeconfig is controller-runtime's flag.
	if own := flag.Lookup(config.KubeconfigFlagName); own != nil {
		rules.ExplicitPath = cmp.Or(t.kubeconfig, own.Value.String())
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: t.context}
	overrides.Context.Namespace = t.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	cfg, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured; pass --kubeconfig or set %s", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return nil, err
	}
	cfg.QPS, cfg.Timeout, cfg.WarningHandler = -1, t.timeout, rest.NoWarnings{}
	c := &connection{}
	if c.Client, err = client.New(cfg, client.Options{Scheme: o.scheme}); err != nil {
		return nil, err
	}
	if c.discovery, err = discovery.NewDiscoveryClientForConfig(cfg); err != nil {
		return nil, err
	}
	mapping, err := c.RESTMapper().RESTMapping(o.kind.GroupKind(), o.kind.Version)
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("%s does not serve %s in %s; is it the right cluster, and is the CRD installed?", cfg.Host, o.kind.Kind, o.kind.GroupVersion())
	} else if err != nil {
		return nil, err
	}
	if c.resource = mapping.Resource.Resource; isNamespaced(mapping) {
		c.namespace, _, err = loader.Namespace()
	}
	return c, err
}

// get reads the primary that an argument names, as NAME or as KIND/NAME.
func (o *operator[P]) get(ctx context.Context, c *connection, name string) (P, error) {
	primary := o.w.NewPrimary()
	if kind, rest, has := strings.Cut(name, "/"); has {
		if kind, _, _ = strings.Cut(kind, "."); !strings.EqualFold(kind, o.kind.Kind) && kind != c.resource {
			return primary, fmt.Errorf("%q names no %s; a namespace goes after -n, and a file after -f", name, o.kind.Kind)
		}
		name = rest
	}
	key := client.ObjectKey{Namespace: c.namespace, Name: name}
	if err := c.Get(ctx, key, primary); err != nil {
		return primary, fmt.Errorf("%s: %w", kinds.Describe(o.kind.Kind, key), err)
	}
	return primary, nil
}

// list reads the primaries that the workflow handles. An empty namespace means all.
func (o *operator[P]) list(ctx context.Context, c client.Client, namespace string) (primaries []P, _ error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(o.kind.GroupVersion().WithKind(o.kind.Kind + "List"))
	if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	for i := range list.Items {
		primary, err := typed(o.w.NewPrimary(), &list.Items[i])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.describe(&list.Items[i]), err)
		}
		if o.w.Selects(primary) || primary.GetDeletionTimestamp() != nil {
			primaries = append(primaries, primary)
		}
	}
	return primaries, nil
}
