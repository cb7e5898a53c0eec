package apply

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/secret"
	"github.com/espalier/espalier/matcher"
)

// Messages end up in a condition, so they are bounded.
const (
	maxCauses = 5
	maxDetail = 400
	maxValue  = 64
)

// refused is an update that the server found invalid, with what was learnt afterwards.
type refused struct {
	refusal error
	replace bool   // the object may be replaced
	advice  string // for a field that cannot change
	theirs  string // names what others have set, if that is the cause
	while   string // introduces other
	other   error  // what ended the search for a way out
}

func (r *refused) Error() string { return r.refusal.Error() }
func (r *refused) Unwrap() error { return r.refusal }

// explained gives errors a message that is fit for a status.
type explained struct {
	message string
	wrapped []error
}

func (e *explained) Error() string   { return e.message }
func (e *explained) Unwrap() []error { return e.wrapped }

// explain words the error of a create (live is nil) or an update. Its wording is the only thing
// here that depends on the server's.
func explain(d *matcher.Desired, live client.Object, err error) error {
	switch {
	case live == nil && (apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)):
		return &explained{"the object already exists", []error{ErrStale, err}}
	case live != nil && isStale(err):
		return &explained{ErrStale.Error(), []error{ErrStale, err}}
	}
	r, ok := errors.AsType[*refused](err)
	if !ok {
		r = &refused{refusal: err}
	}
	message, immutable := describe(d, live, r.refusal)
	wrapped := []error{r.refusal}
	switch {
	case r.replace:
		wrapped = append(wrapped, ErrReplace)
	case r.other != nil:
		if other, _ := describe(d, nil, r.other); other != message {
			message += "; " + r.while + ": " + other
		}
		wrapped = append(wrapped, r.other)
	case r.theirs != "":
		message += "; " + r.theirs
	case immutable:
		message += "; " + cmp.Or(r.advice, "revert it")
	}
	return &explained{message, wrapped}
}

// isStale recognises the answers to a request about an object that has changed, gone or been replaced.
func isStale(err error) bool {
	return errors.Is(err, ErrStale) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) ||
		slices.ContainsFunc(causesOf(err), func(c metav1.StatusCause) bool { return c.Field == "metadata.uid" })
}

// schemaPath finds the path in a complaint of a CRD's oneOf, anyOf or not, whose cause has no field.
var schemaPath = regexp.MustCompile(`"([^" ]+)" must (?:not )?validate`)

// causesOf returns an Invalid error's causes in a stable order, with Field empty if there is none.
func causesOf(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.Status().Details == nil {
		return nil
	}
	var causes []metav1.StatusCause
	for _, c := range status.Status().Details.Causes {
		if c.Field == "<nil>" || c.Field == "[]" {
			if strings.Contains(c.Message, "some validation rules were not checked") {
				continue // a remark on the other causes
			}
			c.Field = ""
			if match := schemaPath.FindStringSubmatch(c.Message); match != nil {
				c.Field = match[1]
			}
		}
		causes = append(causes, c)
	}
	slices.SortFunc(causes, func(a, b metav1.StatusCause) int {
		return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
	})
	return causes
}

// describe words an API error, and reports whether it names a field that cannot change.
func describe(d *matcher.Desired, live client.Object, err error) (message string, immutable bool) {
	sent, _ := d.Object(nil) // only a live object can fail to be read
	causes, values := causesOf(err), secret.Values(sent)
	if len(causes) == 0 {
		// The server lists schema violations one a line, in no fixed order.
		lines := strings.Split(secret.HideAll(err.Error(), values), "\n")
		slices.Sort(lines[1:])
		return clip(strings.Join(strings.Fields(strings.Join(lines, " ")), " "), 2*maxDetail), false
	}
	var frozen, parts []string
	for _, c := range causes {
		detail := withoutDump(secret.HideAll(c.Message, values))
		switch {
		case c.Field == "":
			parts = append(parts, detail)
		case live != nil && saysImmutable(detail):
			frozen = append(frozen, frozenFields(d, live, c.Field, detail)...)
		default:
			parts = append(parts, c.Field+": "+detail)
		}
	}
	parts = firstFew(parts)
	if len(frozen) > 0 {
		parts = append(parts, strings.Join(firstFew(frozen), ", ")+" cannot change")
	}
	return strings.Join(parts, "; "), len(frozen) > 0
}

func firstFew(parts []string) []string {
	return report.FirstFew(slices.Compact(parts), maxCauses)
}

func saysImmutable(detail string) bool {
	return slices.ContainsFunc([]string{"immutable", "may not change", "cannot change", "fields other than"},
		func(phrase string) bool { return strings.Contains(detail, phrase) })
}

// frozenFields narrows a refusal of a whole spec, which lists the fields that may change.
func frozenFields(d *matcher.Desired, live client.Object, field, detail string) []string {
	var fields []string
	if field == "spec" {
		for _, name := range d.Changes(live, field) {
			if !strings.Contains(detail, "'"+name+"'") {
				fields = append(fields, field+"."+name)
			}
		}
	}
	if fields == nil {
		return []string{field}
	}
	return fields
}

// withoutDump drops the rejected value from a cause's message unless it is a short scalar. The
// server prints whole structs there, in some versions with their pointers' addresses.
func withoutDump(message string) string {
	kind, rest, _ := strings.Cut(message, ": ")
	if slices.Contains([]string{"Invalid value", "Unsupported value", "Duplicate value", "Not found"}, kind) {
		value := rest[:valueLength(rest)]
		if len(value) > maxValue || strings.ContainsAny(strings.ReplaceAll(value, secret.Hidden, ""), "{[") || strings.Contains(value, "(0x") || value == `"object"` {
			message = kind + rest[len(value):]
		}
	}
	message, _, _ = strings.Cut(message, "\n") // a diff may follow
	return clip(message, maxDetail)
}

// valueLength measures a value in Go or JSON syntax, which ends at a colon outside all brackets.
func valueLength(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			if quoted, err := strconv.QuotedPrefix(text[i:]); err == nil {
				i += len(quoted) - 1
			}
		case '{', '[', '(':
			depth++
		case '}', ']', ')':
			depth--
		case ':':
			if depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
