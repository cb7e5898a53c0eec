package schedule

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/internal/narrow"
	"github.com/espalier/espalier/internal/stamp"
)

// ShardLabel is the label on a primary that names the shard which serves it.
const ShardLabel = stamp.ShardLabel

// Shard says which primaries a manager serves. At least one field must be set.
type Shard struct {
	// Name is the value of [ShardLabel] on the shard's primaries: at most 63
	// lower-case letters, digits and inner hyphens.
	Name string
	// Unlabelled adds the primaries that lack the label. Set it on one shard
	// only. No selector can express both, so a shard with a Name too receives
	// the events of all primaries, and drops the others before its cache.
	Unlabelled bool
}

// WithShard returns options for a manager that serves one shard of the given
// kinds. It implies [WithStandby]. A named shard's Lease is LeaderElectionID,
// "-shard-" and the name; one without a name keeps LeaderElectionID.
//
// The cache holds only the shard's primaries, and its other settings still apply.
// The narrowing wraps NewCache, so do not replace that afterwards. To the shard
// that it leaves, a relabelled primary looks deleted: a controller must not clean
// up after a primary merely because its cache lacks it.
func WithShard(o manager.Options, shard Shard, primaries ...client.Object) (manager.Options, error) {
	sharded, err := WithStandby(o)
	if err != nil {
		return o, err
	}
	if shard.Name != "" {
		sharded.LeaderElectionID += "-shard-" + shard.Name
	}
	if err := shard.validate(sharded, primaries); err != nil {
		return o, fmt.Errorf("schedule: shard %q: %w", shard.Name, err)
	}
	return narrow.WrapNewCache(sharded, func(config *rest.Config, options cache.Options, newCache cache.NewCacheFunc) (cache.Cache, error) {
		narrowed := &narrow.Cache{Transform: options.DefaultTransform}
		for _, primary := range primaries {
			gvk, err := apiutil.GVKForObject(primary, options.Scheme)
			if err == nil {
				err = shard.narrow(&options, primary, gvk)
			}
			if err != nil {
				return nil, fmt.Errorf("schedule: shard %q: %w", shard.Name, err)
			}
			narrowed.Kinds = append(narrowed.Kinds, gvk)
		}
		var err error
		narrowed.Cache, err = newCache(config, options)
		return narrowed, err
	}), nil
}

func (s Shard) validate(o manager.Options, primaries []client.Object) error {
	switch {
	case s == Shard{}:
		return errors.New("it would serve nothing; give it a name, or let it take the unlabelled primaries")
	case s.Name != "" && len(validation.IsDNS1123Label(s.Name)) > 0:
		return errors.New("a name must be at most 63 lower-case letters, digits and inner hyphens, since it is both a label value and part of a Lease's name")
	case len(primaries) == 0:
		return errors.New("no primary kind is given")
	case o.LeaderElectionResourceLockInterface != nil:
		return errors.New("LeaderElectionResourceLockInterface is set, so the shard cannot have a Lease of its own")
	}
	if problems := validation.IsDNS1123Subdomain(o.LeaderElectionID); len(problems) > 0 {
		return fmt.Errorf("its Lease cannot be named %q: %s", o.LeaderElectionID, strings.Join(problems, "; "))
	}
	return nil
}

// narrow restricts one kind to the shard. It changes none of the caller's maps.
func (s Shard) narrow(o *cache.Options, primary client.Object, gvk schema.GroupVersionKind) error {
	operator, values := selection.Equals, []string{s.Name}
	switch {
	case s.Name == "":
		operator, values = selection.DoesNotExist, nil
	case s.Unlabelled:
		filterInformers(o, gvk, func(primary client.Object) bool {
			name, labelled := primary.GetLabels()[ShardLabel]
			return !labelled || name == s.Name
		})
		return nil
	}
	requirement, err := labels.NewRequirement(ShardLabel, operator, values)
	if err != nil {
		return err
	}
	return narrow.Require(o, primary, *requirement)
}
