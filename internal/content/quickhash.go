package content

import (
	"hash/maphash"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These hashes hold for the life of the process, and are never stored.

var processSeed = maphash.MakeSeed()

// Mix hashes two hashes together.
func Mix(a, b uint64) uint64 { return maphash.Comparable(processSeed, [2]uint64{a, b}) }

// HashText hashes a string.
func HashText(text string) uint64 { return maphash.String(processSeed, text) }

// HashTexts adds texts to a hash.
func HashTexts(hash uint64, texts ...string) uint64 {
	for _, text := range texts {
		hash = Mix(hash, HashText(text))
	}
	return hash
}

// HashVersions hashes which objects these are, and at which versions.
func HashVersions(start uint64, objects ...client.Object) uint64 {
	for _, obj := range objects {
		start = maphash.Comparable(processSeed, struct {
			start              uint64
			name, uid, version string
		}{start, obj.GetName(), string(obj.GetUID()), obj.GetResourceVersion()})
	}
	return start
}
