package chart

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"text/template"
	"time"
)

// docs/helm.md states these. They stop a mistake, and are no sandbox for a hostile chart.
const (
	maxChartBytes = 32 << 20 // all files, with each archive unpacked
	maxChartFiles = 10_000
	maxChartDepth = 32 // of folders, and of subcharts

	maxOutputBytes  = 16 << 20           // also of one string
	maxWrittenBytes = 4 * maxOutputBytes // text counts again in each template that includes it
	maxListItems    = 1 << 20
	maxNesting      = 100              // of include and tpl. Helm does not limit tpl, and a full stack would end the process
	maxRenderTime   = 10 * time.Second // without the time for lookups and for making keys

	maxGeneratedValues = 1000
	maxGeneratedBytes  = 768 << 10 // a Secret holds 1 MiB
)

var (
	errOutputSize = fmt.Errorf("the output is larger than the limit of %d MiB", maxOutputBytes>>20)
	errListSize   = fmt.Errorf("a list is longer than the limit of %d items", maxListItems)
	errGenerated  = fmt.Errorf("the generated values exceed the limit of %d values or %d KiB", maxGeneratedValues, maxGeneratedBytes>>10)
)

// tooSlow is a context.DeadlineExceeded, since on a busy machine it may pass.
type tooSlow time.Duration

func (limit tooSlow) Error() string {
	return fmt.Sprintf("the render takes longer than the limit of %v", time.Duration(limit))
}

func (tooSlow) Unwrap() error { return context.DeadlineExceeded }

// checkSize passes on a value that is not printed, so that a loop cannot double it without end.
func checkSize(v reflect.Value) (reflect.Value, error) {
	switch {
	case v.Kind() == reflect.String && v.Len() > maxOutputBytes:
		return v, errOutputSize
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8 && v.Len() > maxListItems:
		return v, errListSize
	}
	return v, nil
}

// boundedFuncs replaces the functions that one large number would have fill the memory.
func boundedFuncs() template.FuncMap {
	indent := func(name string) any {
		return func(spaces int, text string) (string, error) {
			if spaces > maxOutputBytes/(strings.Count(text, "\n")+1) {
				return "", errOutputSize
			}
			return sprigFuncs[name].(func(int, string) string)(spaces, text), nil
		}
	}
	tooLong := func(start, stop, step int) bool {
		return step != 0 && (float64(stop)-float64(start))/float64(step) > maxListItems
	}
	return template.FuncMap{
		"indent":  indent("indent"),
		"nindent": indent("nindent"),
		"repeat": func(count int, text string) (string, error) {
			if text != "" && count > maxOutputBytes/len(text) {
				return "", errOutputSize
			}
			return strings.Repeat(text, count), nil
		},
		"until": func(count int) ([]int, error) {
			if tooLong(0, count, 1) || tooLong(0, count, -1) {
				return nil, errListSize
			}
			return sprigFuncs["until"].(func(int) []int)(count), nil
		},
		"untilStep": func(start, stop, step int) ([]int, error) {
			if tooLong(start, stop, step) {
				return nil, errListSize
			}
			return sprigFuncs["untilStep"].(func(int, int, int) []int)(start, stop, step), nil
		},
		"seq": func(n ...int) (string, error) {
			switch {
			case len(n) == 1 && (tooLong(1, n[0], 1) || tooLong(1, n[0], -1)),
				len(n) == 2 && (tooLong(n[0], n[1], 1) || tooLong(n[0], n[1], -1)),
				len(n) == 3 && tooLong(n[0], n[2], n[1]):
				return "", errListSize
			}
			return sprigFuncs["seq"].(func(...int) string)(n...), nil
		},
	}
}
