// Package soak runs an operator for long: under random changes and faults, among the acts
// of users and administrators, and through the lives of many primaries. "make test" has a
// short run, and "make soak" the full one.
//
// The judge has four parts, and asks the library nothing. The model says what must exist
// once all is calm, and that nothing else may. The witness watches for harm that a repair
// would hide. The other two check each delete and each run of a task as it happens.
package soak
