// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

// read returns the repository's files that have one of the suffixes, by path.
func read(t *testing.T, suffixes ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == "bin" || name == ".git"):
			return fs.SkipDir
		case !entry.IsDir() && slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }):
			content, err := fs.ReadFile(repository, name)
			files[name] = string(content)
			return err
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("reading the %v files gave %d, and %v", suffixes, len(files), err)
	}
	return files
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

var codeBlock = regexp.MustCompile("(?ms)^ *```(go|json)\n(.*?)^ *```")

func TestCodeInDocsIsTakenFromCodeThatCompiles(t *testing.T) {
	var sources []string
	for _, source := range read(t, ".go") {
		sources = append(sources, oneLine(source))
	}
	for name, page := range read(t, ".md") {
		if name == "docs/tutorial.md" {
			continue // test/tutorial runs it
		}
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, oneLine(block[2])) }) {
				t.Errorf("%s: no Go file has this:\n%s", name, block[2])
			}
		}
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(page, -1), func(h []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := read(t, ".md")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if match[2] != "" && !hasAnchor(pages[target], match[2]) {
				t.Errorf("%s: %s has no heading %q", name, target, match[2])
			}
		}
	}
}

func TestMakeTargetsExist(t *testing.T) {
	var makefiles string
	for _, makefile := range read(t, "Makefile", ".mk") {
		makefiles += "\n" + makefile
	}
	for name, page := range read(t, ".md") {
		for _, match := range regexp.MustCompile("(?m)(?:^ *|`)make ([a-z0-9-]+)(?:`|$| +[A-Z#])").FindAllStringSubmatch(page, -1) {
			if !strings.Contains(makefiles, "\n"+match[1]+":") {
				t.Errorf("%s: there is no target %q", name, match[1])
			}
		}
	}
}

func TestMessagesAndMetricsInDocsExist(t *testing.T) {
	var product string
	for name, source := range read(t, ".go") {
		if !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "test/") {
			product += source
		}
	}
	pages := read(t, ".md")
	messages, _, _ := strings.Cut(pages["docs/troubleshooting.md"], "## No message")
	rows := regexp.MustCompile("(?m)^\\| `([^`]+)`").FindAllStringSubmatch(messages+pages["docs/metrics.md"], -1)
	if len(rows) == 0 {
		t.Fatal("the pages have no rows")
	}
	for _, row := range rows {
		if !strings.Contains(product, row[1]) {
			t.Errorf("nothing in the code says %q", row[1])
		}
	}
}
