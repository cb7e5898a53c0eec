// Package narrow restricts what a controller-runtime cache holds of one kind.
package narrow

import (
	"maps"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Require adds a requirement to whichever label selector applies to obj's kind in each
// namespace: the cache uses the most specific one, and merges none. It replaces o's maps
// rather than writing into them.
func Require(o *cache.Options, obj client.Object, requirement labels.Requirement) error {
	gvk, err := apiutil.GVKForObject(obj, o.Scheme)
	if err != nil {
		return err
	}
	namespaced, err := apiutil.IsGVKNamespaced(gvk, o.Mapper)
	if err != nil {
		return err
	}
	narrowed := func(mostSpecificFirst ...labels.Selector) labels.Selector {
		for _, given := range mostSpecificFirst {
			if given != nil {
				return given.Add(requirement)
			}
		}
		return labels.NewSelector().Add(requirement)
	}

	var settings cache.ByObject
	byObject := map[client.Object]cache.ByObject{}
	for key, own := range o.ByObject {
		if kind, err := apiutil.GVKForObject(key, o.Scheme); err == nil && kind == gvk {
			obj, settings = key, own
		} else {
			byObject[key] = own
		}
	}
	if namespaced && settings.Namespaces == nil {
		settings.Namespaces = o.DefaultNamespaces
	}
	settings.Namespaces = maps.Clone(settings.Namespaces)
	for name, config := range settings.Namespaces {
		config.LabelSelector = narrowed(config.LabelSelector, settings.Label, o.DefaultNamespaces[name].LabelSelector, o.DefaultLabelSelector)
		settings.Namespaces[name] = config
	}
	settings.Label = narrowed(settings.Label, o.DefaultLabelSelector)
	byObject[obj] = settings
	o.ByObject = byObject
	return nil
}

// RequireOfAll is [Require] for every kind.
func RequireOfAll(o *cache.Options, requirement labels.Requirement) error {
	for obj := range o.ByObject {
		if err := Require(o, obj, requirement); err != nil {
			return err
		}
	}
	o.DefaultNamespaces = maps.Clone(o.DefaultNamespaces)
	for name, config := range o.DefaultNamespaces {
		if config.LabelSelector != nil {
			config.LabelSelector = config.LabelSelector.Add(requirement)
			o.DefaultNamespaces[name] = config
		}
	}
	if o.DefaultLabelSelector == nil {
		o.DefaultLabelSelector = labels.NewSelector()
	}
	o.DefaultLabelSelector = o.DefaultLabelSelector.Add(requirement)
	return nil
}
