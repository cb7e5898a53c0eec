// Package soak runs an operator for long: under random changes and faults, among the acts
// of users and administrators, and through the lives of many primaries. "make test" has a
// short run, and "make soak" the full one.
//
// The judge has five parts, and asks the library nothing. The model says what must exist
// once all is calm, and that nothing else may. The witness watches for harm that a repair
// would hide. The other three check each delete, each run of a task and each slot in
// the rollout as it happens.
package soak
