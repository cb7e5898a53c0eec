package chart

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// hidden stands in a message for what may be secret.
const hidden = "[hidden]"

var (
	position = regexp.MustCompile(`[^\s("]+/templates/[^\s:"]+:\d+`)
	// The engine's messages end in one of these, and then the cause.
	lastStep = regexp.MustCompile(`(?s)^(?:(?:execution|parse) error at \(.*?\): |.*executing "[^\n]*" at <([^\n]*?)>:\s+)(.*)$`)
	ownCall  = regexp.MustCompile(`^error calling (` + ownPrefix + `\w+|include|tpl): (template: )?`)
)

// explain shortens an error of the engine to the places and the cause. The rest quotes the rewritten
// templates, and the whole of any text that was given to tpl.
func (e *execution) explain(err error) error {
	text, where := err.Error(), e.file
	if places := position.FindAllString(text, -1); places != nil {
		if where = withinChart(places[len(places)-1]); places[0] != places[len(places)-1] {
			where += ", included from " + withinChart(places[0])
		}
	}
	if e.failure != nil {
		return fmt.Errorf("%s: %w", where, e.failure)
	}
	if match := lastStep.FindStringSubmatch(text); match != nil {
		text = ownCall.ReplaceAllString(strings.Join(strings.Fields(match[2]), " "), "")
		if strings.HasPrefix(match[1], ".") || strings.HasPrefix(match[1], "$") {
			text = match[1] + ": " + text
		}
	}
	if name, _, missing := strings.Cut(text, ` associated with template "gotpl"`); missing {
		if text = name; !e.chart.partials {
			text += "; if the chart is embedded, write //go:embed all:FOLDER, or files such as _helpers.tpl are left out"
		}
	}
	return fmt.Errorf("%s: %s", where, text)
}

// hide takes the generated values, and those of the Secrets that were looked up, out of an error.
func (e *execution) hide(err error) error {
	var secrets []string
	for _, v := range e.store {
		if v.isSecret() {
			secrets = append(secrets, v.texts()...)
		}
	}
	for _, objects := range e.answers {
		for _, object := range objects {
			if isSecret(object) {
				for path, text := range fieldsOf(object) {
					if strings.HasPrefix(path, "data.") {
						secrets = append(secrets, text)
					}
				}
			}
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	text := err.Error()
	for _, secret := range secrets {
		const shortest = 6 // hiding less would spoil ordinary words
		if len(secret) >= shortest {
			for _, form := range []string{base64.StdEncoding.EncodeToString([]byte(secret)), secret, strings.Join(strings.Fields(secret), " ")} {
				if len(form) >= shortest {
					text = strings.ReplaceAll(text, form, hidden)
				}
			}
		}
	}
	if text == err.Error() || e.failure != nil {
		return err
	}
	return errors.New(text)
}
