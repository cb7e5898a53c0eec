package chart

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// replaying returns a generator as the rewritten templates call it: after the two arguments of its site come
// its own, with their own types.
func (e *execution) replaying(name string) any {
	original := reflect.TypeOf(sprigFuncs[name])
	result, errorType := original.Out(0), reflect.TypeFor[error]()
	parameters := slices.AppendSeq([]reflect.Type{reflect.TypeFor[string](), reflect.TypeFor[int]()}, original.Ins())
	return reflect.MakeFunc(reflect.FuncOf(parameters, []reflect.Type{result, errorType}, false), func(in []reflect.Value) []reflect.Value {
		c, value := invocation{function: name, in: in[2:]}, reflect.New(result)
		if c.isStable() {
			return []reflect.Value{reflect.ValueOf(sprigFuncs[name]).Call(c.in)[0], reflect.Zero(errorType)}
		}
		key, v, err := e.valueOf(in[0].String(), int(in[1].Int()), c)
		if err == nil && json.Unmarshal(v.Value, value.Interface()) != nil {
			err = fmt.Errorf("the generated value %s is damaged; restore it, or remove that key to have a new value made", key)
		}
		return []reflect.Value{value.Elem(), reflect.ValueOf(&err).Elem()}
	}).Interface()
}

// An invocation is a generator with its arguments.
type invocation struct {
	function string
	in       []reflect.Value
}

func (c invocation) arguments() (arguments []any) {
	for _, v := range c.in {
		arguments = append(arguments, v.Interface())
	}
	return arguments
}

// isStable says that a function of the clock does not look at it, with these arguments.
func (c invocation) isStable() bool {
	var date any
	switch c.function {
	case "durationRound":
		_, sinceThen := c.in[0].Interface().(time.Time)
		return !sinceThen
	case "htmlDate", "htmlDateInZone":
		date = c.in[0].Interface()
	case "date", "dateInZone", "date_in_zone":
		date = c.in[1].Interface()
	}
	switch date.(type) {
	case time.Time, *time.Time, int, int32, int64:
		return true
	}
	return false // sprig takes anything else for the current time
}

// accepts says whether a recovered value is one that the call could have returned.
func (c invocation) accepts(v entry) bool {
	text := v.texts()[0]
	hashes := func(hashed string, password reflect.Value) bool {
		return bcrypt.CompareHashAndPassword([]byte(hashed), []byte(password.String())) == nil
	}
	switch c.function {
	case "bcrypt":
		return hashes(text, c.in[0])
	case "htpasswd":
		user, hashed, _ := strings.Cut(text, ":")
		return user == c.in[0].String() && hashes(hashed, c.in[1])
	case "encryptAES":
		return decrypt(c.in[0].String(), text) == c.in[1].String()
	}
	return generators[c.function] != certificate || c.namesMatch(text)
}

func decrypt(password, text string) (plain string) {
	defer func() { _ = recover() }() // sprig panics on the padding that a wrong password gives
	plain, _ = sprigFuncs["decryptAES"].(func(string, string) (string, error))(password, text)
	return plain
}

// valueOf returns the stored result of a call. It makes one if there is none for these arguments, or if it is due.
func (e *execution) valueOf(label string, loops int, c invocation) (key string, v entry, err error) {
	call, tail := e.callOf(label, loops, c.function)
	arguments := c.arguments()
	if tail != "" {
		// A checksum of a define is meant to follow what that define prints elsewhere.
		for _, key := range e.store.keys() {
			if v := e.store[key]; strings.HasSuffix(v.Call, tail) && v.hasArguments(arguments) {
				return key, v, nil
			}
		}
		call += " for a checksum"
	}
	key = keyOf(call)
	if v = e.store[key]; e.used[key] && !v.hasArguments(arguments) { // one file, included with other values
		call += " with " + hash(string(encode(arguments)))[:4]
		key = keyOf(call)
	}
	if e.used[key] = true; len(e.used) > maxGeneratedValues {
		return key, v, errGenerated
	}
	v, stored := e.store[key]
	e.untimed(func() {
		if stored && v.Arguments == "" && c.accepts(v) {
			v.setArguments(arguments)
			e.store[key], e.dirty = v, key
		}
		if !stored || !v.hasArguments(arguments) || !v.RenewAt.IsZero() && !e.in.Now.Before(v.RenewAt) {
			v.Call, v.Function, e.dirty = call, c.function, key
			v, err = e.make(key, v, c)
		}
	})
	if err == nil {
		err = e.inTime()
	}
	return key, v, err
}

// make gives an entry a new value, and stores it.
func (e *execution) make(key string, v entry, c invocation) (entry, error) {
	if generators[c.function] == sized && c.in[0].Int() > maxGeneratedBytes {
		return v, errGenerated
	}
	if e.dropLostSigner(c) {
		v.Value = encode(keyPair{})
		return v, nil
	}
	// Recover tells a generated field by the difference between two values, and a small range gives few.
	for range 32 {
		var value any = e.in.Now.UTC()
		if c.function != "now" {
			results := reflect.ValueOf(sprigFuncs[c.function]).Call(c.in)
			if len(results) == 2 && !results[1].IsNil() {
				return v, results[1].Interface().(error)
			}
			value = results[0].Interface()
		}
		if v.Value = encode(value); !bytes.Equal(v.Value, e.avoid[key].Value) {
			break
		}
	}
	v.setArguments(c.arguments())
	v.RenewAt = time.Time{}
	if generators[c.function] == certificate {
		v.RenewAt = renewalOfNew(v.texts()[0], e.in.Now)
	}
	e.store[key] = v
	return v, nil
}
