// Package objects manages the Kubernetes objects of a primary, of any kinds: it takes ownership
// of them, compares and writes them, judges their readiness, and removes them. A single object is
// a set of one. It does what a [Request] asks, and knows nothing of edges or of why it is asked.
//
// These words are used throughout:
//
//   - A node is a dependent in the graph. A [Part] is its objects of one kind, and the [Inventory] lists all parts.
//   - A mixed node, such as a Manifests, learns its kinds only in a pass. Their parts and stores are called late.
//   - A retired part has the objects whose dependent has left the code.
//   - A [Pass] is one primary's objects in one pass, with a view of each part. [Memory] outlasts it.
//   - A work is one [Operation] on one part. It has a want for each desired object, and an item for
//     what is known of each name. A round is one loop over those that sends requests.
//   - The marks are our labels, owner reference and record on an object. The record names its primary and dependent.
//   - A history is what a part stores on the primary about objects that must not be made again.
//
// Begin with convergeAll in converge.go, and tryRemove in remove.go.
package objects
