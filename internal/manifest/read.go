// Package manifest reads Kubernetes objects from files as people save and type them.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Read reads files, the manifests in folders, and stdin for the name "-".
func Read(names []string, stdin io.Reader) (documents []*Document, _ error) {
	for _, name := range names {
		found, err := readOne(name, stdin)
		if pathErr, is := errors.AsType[*fs.PathError](err); is {
			return nil, fmt.Errorf("%s: %w", pathErr.Path, pathErr.Err)
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
	for _, d := range documents {
		if err := d.checkKind(); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

// FileName gives a name of [Read] as messages do.
func FileName(name string) string {
	if name == "-" {
		return "standard input"
	}
	return name
}

func readOne(name string, stdin io.Reader) ([]*Document, error) {
	if name == "-" {
		return parseFile(FileName(name), stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(0)
	if err != nil {
		return parseFile(name, file) // it is no folder
	}
	var names []string
	for _, entry := range entries {
		if isManifest(entry) {
			names = append(names, filepath.Join(name, entry.Name()))
		}
	}
	slices.Sort(names)
	return Read(names, nil)
}

// readTree reads the manifests at any depth of files, which may be nil, less the hidden ones. Its documents need no kind.
func readTree(files fs.FS) (documents []*Document, _ error) {
	if files == nil {
		return nil, nil
	}
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err == nil && hidden && entry.IsDir():
			return fs.SkipDir
		case err != nil || hidden || !isManifest(entry):
			return err
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		found, err := parseFile(name, file)
		documents = append(documents, found...)
		return err
	})
	return documents, err
}

func isManifest(entry fs.DirEntry) bool {
	name := strings.ToLower(entry.Name())
	return !entry.IsDir() && !strings.HasPrefix(name, "kustomization.") && slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(name))
}
