package snapshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// Pack archives these files of a folder, named with slashes. Those that do not exist are left out.
func Pack(dir string, names []string) (Snapshot, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }() // It was only read.
	entries, err := headers(root, names)
	if err != nil {
		return nil, err
	}

	var out cappedBuffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for _, entry := range entries {
		if err = add(archive, root, entry); err != nil {
			break
		}
	}
	if err = cmp.Or(err, archive.Close(), compressed.Close()); errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("%w; its largest files are %s", errTooLarge, largest(entries))
	}
	return out.Bytes(), err
}

// headers describes the files and their folders, each folder before what it holds.
func headers(root *os.Root, names []string) ([]*tar.Header, error) {
	byName := map[string]*tar.Header{}
	for _, name := range names {
		for ; name != "." && byName[name] == nil; name = path.Dir(name) {
			header, err := headerOf(root, name)
			if errors.Is(err, fs.ErrNotExist) {
				break
			} else if err != nil {
				return nil, err
			}
			byName[name] = header
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *tar.Header) int { return cmp.Compare(a.Name, b.Name) }), nil
}

func headerOf(root *os.Root, name string) (*tar.Header, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		if header.Linkname, err = root.Readlink(name); err == nil {
			err = checkLink(root, name, header.Linkname)
		}
	default:
		err = fmt.Errorf("%q is not a file, a folder or a link", name)
	}
	return header, err
}

func add(archive *tar.Writer, root *os.Root, header *tar.Header) error {
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := root.Open(header.Name)
	if err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, header.Size)
	if err = cmp.Or(err, file.Close()); err != nil {
		return fmt.Errorf("reading %q: %w", header.Name, err)
	}
	return nil
}

var errTooLarge = fmt.Errorf("the folder is over %d MiB compressed", MaxSize>>20)

// cappedBuffer fails as soon as it is too full, so that a data set in the folder is not read to its end.
type cappedBuffer struct{ bytes.Buffer }

func (b *cappedBuffer) Write(data []byte) (int, error) {
	if b.Len()+len(data) > MaxSize {
		return 0, errTooLarge
	}
	return b.Buffer.Write(data)
}

func largest(entries []*tar.Header) string {
	slices.SortStableFunc(entries, func(a, b *tar.Header) int { return cmp.Compare(b.Size, a.Size) })
	var names []string
	for _, entry := range entries[:min(len(entries), 5)] {
		if entry.Size >= entries[0].Size/100 {
			names = append(names, fmt.Sprintf("%q (%.2f MiB)", entry.Name, float64(entry.Size)/(1<<20)))
		}
	}
	return strings.Join(names, ", ")
}
