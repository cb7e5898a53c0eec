// Package schedule decides which primary a controller serves next, how many
// at once, and on which replica. The primary is the resource that a controller
// reconciles, and one Reconcile call for it is a pass. Any controller-runtime
// controller can use the package, through [Complete] or [ControllerOptions].
//
// # Order
//
// [Changed] primaries go first, then [Woken] ones, then [Routine] ones, and
// within each the one that has waited longest. A lower priority that has waited
// for a second is passed over at most five times in a row, so none starves.
//
// Primaries queued before the controller's first pass are ranked at that moment,
// from the cache, whatever priority they were queued with. A standby that has
// watched every primary change thus starts with those left unfinished.
//
// A delayed request takes effect at its own time with its own priority, and
// until then has no bearing on other requests for that primary. Starting a pass
// cancels it, as in controller-runtime's own queue, so each pass must ask again.
// A requeue is Woken unless the pass sets Result.Priority.
//
// # Concurrency
//
// A primary never has two passes at once. The number of passes at once starts at
// a floor and rises while work waits and more passes get more done. It falls when
// they only compete for the CPU or the API server. A few more workers, within the
// ceiling, are reserved for Changed primaries, so that an edit need not wait for a
// slow pass to end. Using one does not count as passing over a lower priority.
//
// It halves when a request takes two seconds, or is answered with a 429, even if
// client-go then retries it. That holds for any client-go client, given the pass's
// context or one derived from it. To see them, importing this package chains onto
// RequestResult and RequestLatency in k8s.io/client-go/tools/metrics.
//
// # Replicas
//
// [WithStandby] lets spare replicas wait with full caches, and [WithShard]
// divides the primaries among active ones.
package schedule
