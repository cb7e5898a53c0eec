package chart

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"helm.sh/helm/v4/pkg/ignore"
)

type file = archive.BufferedFile

// A budget is what has been read of one chart, with all its archives.
type budget struct{ bytes, files int }

func (b *budget) spend(bytes, files int) error {
	if b.bytes += bytes; b.bytes > maxChartBytes {
		return fmt.Errorf("the chart is larger than the limit of %d MiB, unpacked", maxChartBytes>>20)
	}
	if b.files += files; b.files > maxChartFiles {
		return fmt.Errorf("the chart has more than the limit of %d files", maxChartFiles)
	}
	return nil
}

func (b *budget) read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxChartBytes-b.bytes)+1))
	if err != nil {
		return nil, err
	}
	return data, b.spend(len(data), 1)
}

func (b *budget) readFile(files fs.FS, name string) ([]byte, error) {
	f, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := b.read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}

// readTree reads the files that .helmignore leaves.
func (b *budget) readTree(files fs.FS) ([]*file, error) {
	text, err := b.readFile(files, ignore.HelmIgnore)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var rules *ignore.Rules
	if text, err = plainText(text); err == nil {
		rules, err = ignore.Parse(bytes.NewReader(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignore.HelmIgnore, err)
	}
	rules.AddDefaults()
	return b.readFolder(files, ".", rules)
}

// readFolder follows links, as Helm does and fs.WalkDir does not.
func (b *budget) readFolder(files fs.FS, folder string, rules *ignore.Rules) (found []*file, _ error) {
	if strings.Count(folder, "/") >= maxChartDepth {
		return nil, fmt.Errorf("%s: folders are nested more than %d deep; does a link lead to its own folder?", folder, maxChartDepth)
	}
	entries, err := fs.ReadDir(files, folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		switch info, err := fs.Stat(files, name); {
		case err != nil:
			return nil, err
		case rules.Ignore(name, info):
		case info.IsDir():
			below, err := b.readFolder(files, name, rules)
			if err != nil {
				return nil, err
			}
			found = append(found, below...)
		case !info.Mode().IsRegular():
			return nil, fmt.Errorf("%s: it is not a regular file", name)
		default:
			data, err := b.readFile(files, name)
			if err != nil {
				return nil, err
			}
			found = append(found, &file{Name: name, Data: data})
		}
	}
	return found, nil
}

// unpack reads a .tgz. It measures the content first, since Helm's own limit holds for each archive alone.
func (b *budget) unpack(packed []byte) ([]*file, error) {
	content, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("it is not a gzip archive: %w", err)
	}
	size, err := io.CopyN(io.Discard, content, maxChartBytes+1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the archive is damaged: %w", err)
	}
	if err := b.spend(int(size), 0); err != nil {
		return nil, err
	}
	files, err := archive.LoadArchiveFiles(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	unpacked := 0
	for _, f := range files {
		unpacked += len(f.Data)
	}
	return files, b.spend(max(0, unpacked-int(size)), len(files)) // a sparse file is larger than its archive
}

// plainText turns text as an editor saved it into UTF-8 with Unix line ends.
func plainText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8, or list it in .helmignore", number)
		}
	}
	return data, nil
}
