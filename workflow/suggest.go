package workflow

import (
	"fmt"
	"strings"
)

// suggest offers the candidate that a mistyped name is nearest to, if any is near.
func suggest(name string, candidates []string) string {
	best, nearest := "", max(2, len(name)/3)+1
	for _, candidate := range candidates {
		member := candidate[strings.LastIndex(candidate, ".")+1:]
		if d := min(distance(name, candidate), distance(name, member)); d < nearest && d < len(name) {
			best, nearest = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}

// distance counts the edits between two names, whatever their case.
func distance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
