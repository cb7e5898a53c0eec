package scripted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const archive, noSuchSetting = "archived.", "no.such.setting"

func (c *Cluster) setting(name string) string {
	return cmp.Or(c.settings["transient"][name], c.settings["persistent"][name])
}

func (c *Cluster) knows(name string) bool {
	return name != noSuchSetting && (name != c.script.Removed || !strings.HasPrefix(c.manager.version, "3."))
}

// putSettings makes all of the change, or none of it.
func (c *Cluster) putSettings(body []byte) (int, any) {
	var change map[string]map[string]*string
	if err := json.Unmarshal(body, &change); err != nil {
		return http.StatusBadRequest, err.Error()
	}
	for layer := range change {
		if c.settings[layer] == nil {
			return http.StatusBadRequest, "unknown field " + layer
		}
	}
	next := map[string]map[string]string{}
	for layer, settings := range c.settings {
		var err error
		if next[layer], err = c.changed(settings, change[layer]); err != nil {
			return http.StatusBadRequest, err.Error()
		}
	}
	c.settings = next
	return http.StatusOK, fields{"acknowledged": true}
}

// changed returns a layer after a change. That archives a setting which the manager
// does not know, and is refused if it leaves one that was archived earlier.
func (c *Cluster) changed(before map[string]string, change map[string]*string) (map[string]string, error) {
	after := maps.Clone(before)
	for name, value := range change {
		switch prefix, wildcard := strings.CutSuffix(name, "*"); {
		case !c.knows(name):
			return nil, fmt.Errorf("setting [%s], not recognized", name)
		case value == nil:
			maps.DeleteFunc(after, func(other, _ string) bool { return other == name || wildcard && strings.HasPrefix(other, prefix) })
		case name == allocation && !slices.Contains([]string{"all", "primaries", "new_primaries", "none"}, *value):
			return nil, fmt.Errorf("illegal value %s", *value)
		default:
			after[name] = *value
		}
	}
	for name, value := range maps.Clone(after) {
		if strings.HasPrefix(name, archive) {
			return nil, fmt.Errorf("unknown setting [%s]", name)
		} else if !c.knows(name) {
			delete(after, name)
			after[archive+name] = value
		}
	}
	return after, nil
}
