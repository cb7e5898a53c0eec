package helm

import (
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// state is what a Chart stores on its primary. Nothing in it is derived from a secret: that is in the [record].
type state struct {
	// Things has one ID, "release <namespace>/<name>", from before the first write until after the last removal.
	dependent.Things
	// Installed is true once the install or the takeover has finished.
	Installed bool `json:"installed,omitempty"`
	// Removing is true once a removal has begun.
	Removing bool `json:"removing,omitempty"`
	// LeftToHelm is true if that removal gave up a takeover. It outlasts the removal, since what was adopted is still ours to delete.
	LeftToHelm bool `json:"leftToHelm,omitempty"`
	// DeleteHooks says that the record has some, so that their loss is not silent.
	DeleteHooks bool `json:"deleteHooks,omitempty"`
	// Hooks names every object of a hook that may exist.
	Hooks []objectID `json:"hooks,omitempty"`
	// Run is nil unless hooks are under way.
	Run *progress `json:"run,omitempty"`
}

// progress is how far the hooks of one install, upgrade or removal have come.
type progress struct {
	ID string `json:"id"`
	// Done counts the finished steps: each pre hook, their clean-up, each post hook, and theirs.
	Done int `json:"done,omitempty"`
	// Failed says why the next hook has failed. Retry is the value that retryAnnotation had then.
	Failed string `json:"failed,omitempty"`
	Retry  string `json:"retry,omitempty"`
	// Retries tells the object of a new try from that of a failed one.
	Retries int `json:"retries,omitempty"`
}

const releasePrefix = "release "

func (s *state) release() (key client.ObjectKey, known bool) {
	if len(s.IDs) == 0 {
		return key, false
	}
	key.Namespace, key.Name, known = strings.Cut(strings.TrimPrefix(s.IDs[0], releasePrefix), "/")
	return key, known
}

// note adds what may exist once the release has been written, and its hooks have run.
func (s *state) note(release client.ObjectKey, hooks []hook) {
	s.IDs = []string{releasePrefix + release.String()}
	s.DeleteHooks = slices.ContainsFunc(hooks, hook.runsOnDelete)
	for _, h := range hooks {
		if id := idOf(h.Object); !slices.Contains(s.Hooks, id) {
			s.Hooks = append(s.Hooks, id)
		}
	}
}
