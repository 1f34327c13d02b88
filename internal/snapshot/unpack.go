package snapshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
)

// Unpack writes a snapshot into an empty folder. Whoever may write Secrets can forge one, so it checks all that Pack does.
func (s Snapshot) Unpack(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // Each file has been closed.
	plain, err := gzip.NewReader(bytes.NewReader(s))
	if err != nil {
		return err
	}
	var written []*tar.Header
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := write(root, header, archive); err != nil {
			return fmt.Errorf("unpacking %q: %w", header.Name, err)
		}
		written = append(written, header)
	}

	// A link may lead through later ones, and a folder's mode may forbid writing into it. So both come last.
	for i := len(written) - 1; i >= 0 && err == nil; i-- {
		if header := written[i]; header.Typeflag == tar.TypeSymlink {
			err = checkLink(root, header.Name, header.Linkname)
		} else {
			err = root.Chmod(header.Name, header.FileInfo().Mode().Perm())
		}
	}
	return err
}

func write(root *os.Root, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return root.Mkdir(header.Name, 0o700)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, header.Name)
	case tar.TypeReg:
		file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return cmp.Or(err, file.Close())
	}
	return errors.New("it is not a file, a folder or a link")
}
