package content

import (
	"reflect"
	"unsafe"
)

// probe tells that a field is zero by a look at its bytes. Nine in ten fields of a desired
// object are, and reflection takes several times as long to say so: see BenchmarkHash.
type probe struct {
	offset uintptr
	zeros  string // as many as the field has bytes; none if it is behind an embedded pointer
}

func probeFor(t reflect.Type, index []int) (p probe) {
	for _, i := range index {
		if t.Kind() != reflect.Struct {
			return probe{}
		}
		p.offset, t = p.offset+t.Field(i).Offset, t.Field(i).Type
	}
	if t.Size() <= uintptr(len(zeros)) {
		p.zeros = zeros[:t.Size()]
	}
	return p
}

var zeros = string(make([]byte, 1024))

// addressOf returns where a struct is, or nil if it has no address.
func addressOf(v reflect.Value) unsafe.Pointer {
	if !v.CanAddr() {
		return nil
	}
	return unsafe.Pointer(v.UnsafeAddr()) //nolint:gosec // the form that reflect documents
}

// zero is given the address of the struct. False proves nothing.
func (p *probe) zero(parent unsafe.Pointer) bool {
	return parent != nil && p.zeros != "" && unsafe.String((*byte)(unsafe.Add(parent, p.offset)), len(p.zeros)) == p.zeros //nolint:gosec // it reads the field alone
}
