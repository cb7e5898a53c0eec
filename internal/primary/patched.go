package primary

import (
	"encoding/json"

	"github.com/espalier/espalier/internal/stamp"
)

// Patched returns what the entries of patches hold, by the name that they are stored under.
func (s *Session) Patched() (all map[string]stamp.Patched) {
	for name, text := range s.entries(s.latest.Load()) {
		var patched stamp.Patched
		if json.Unmarshal(text, &patched) == nil && patched.Kind != "" && len(patched.Targets) > 0 {
			if all == nil {
				all = map[string]stamp.Patched{}
			}
			all[name] = patched
		}
	}
	return all
}
