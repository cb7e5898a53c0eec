package matcher

import (
	"encoding/json"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// DigestAnnotation holds the [Desired.Digest] of our last apply.
	DigestAnnotation = "espalier.dev/digest"
	// ResidueAnnotation holds the [Desired.Residue] of our last apply, if it left one.
	ResidueAnnotation = "espalier.dev/residue"

	// maxResidue keeps the annotation far below the 256 KiB that all of an object's share.
	maxResidue = 16 << 10
)

// Record is what our last apply left in the two annotations.
type Record struct{ Digest, Residue string }

// Recorded reads an object's record. A residue that cannot be read counts as none.
func Recorded(live client.Object) Record {
	annotations := live.GetAnnotations()
	record := Record{annotations[DigestAnnotation], annotations[ResidueAnnotation]}
	if len(residueLines(record.Residue)) == 0 {
		record.Residue = ""
	}
	return record
}

// Residue returns what still differs in the response to an apply of d by manager, in its stored
// form. It is empty if nothing does, or if the response has no managedFields to tell by.
func (d *Desired) Residue(response client.Object, manager string) (string, error) {
	c := comparison{manager: manager, entries: response.GetManagedFields(), hashValues: true}
	if len(c.entries) == 0 {
		return "", nil
	}
	if err := c.run(d, response); err != nil || len(c.findings) == 0 {
		return "", err
	}
	return residueText(c.findings), nil
}

func (f finding) line() string {
	return strings.TrimSuffix(f.kind+" "+f.Path+" "+f.detail, " ")
}

func residueText(findings []finding) string {
	lines := make([]string, len(findings))
	for i, f := range findings {
		lines[i] = f.line()
	}
	slices.Sort(lines)
	text, _ := json.Marshal(lines) // strings always marshal
	if len(text) > maxResidue {
		return `["all ` + shortHash(text) + `"]`
	}
	return string(text)
}

func residueLines(residue string) (lines []string) {
	if residue == "" || json.Unmarshal([]byte(residue), &lines) != nil {
		return nil
	}
	return lines
}

func unexcused(findings []finding, residue string) []finding {
	if residue == "" {
		return findings
	}
	if residue == residueText(findings) {
		return nil
	}
	lines := residueLines(residue)
	return slices.DeleteFunc(findings, func(f finding) bool { return slices.Contains(lines, f.line()) })
}
