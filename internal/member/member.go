// Package member names the members of an Each for one item, as in "Pools[hot].Nodes". These
// names are stored on objects and in the primary's state, so every later release must read them.
package member

import "strings"

// Prefix is what the names of all the items of an Each begin with.
func Prefix(each string) string { return each + "[" }

// Item names one item.
func Item(each, key string) string { return Prefix(each) + key + "]" }

// Name names a member for one item. declared is its name in the code, as in "Pools.Nodes".
func Name(each, key, declared string) string { return Item(each, key) + declared[len(each):] }

// Split undoes [Name]. A key may have brackets in it, and the names around it may not.
func Split(name string) (each, key, rest string, is bool) {
	from, to := strings.IndexByte(name, '['), strings.LastIndex(name, "].")
	if from < 0 || to <= from+1 {
		return "", "", "", false
	}
	return name[:from], name[from+1 : to], name[to+1:], true
}

// Declared takes the key out of a name. It returns any other name as it is.
func Declared(name string) string {
	if each, _, rest, is := Split(name); is {
		return each + rest
	}
	return name
}
