package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// folder makes files from their contents, and links from "-> TARGET".
func folder(t *testing.T, files map[string]string) string {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	dir := t.TempDir()
	for name, content := range files {
		name = filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, name))
		} else {
			must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return dir
}

func pack(t *testing.T, dir string) (Snapshot, error) {
	names, err := List(t.Context(), dir)
	must(t, err)
	return Pack(dir, names)
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func TestAFolderComesBackWithItsModesAndLinks(t *testing.T) {
	files := map[string]string{"run.sh": "echo", "a b/naïve\n.py": "", "locked/key": "k", "a b/up": "-> ../run.sh", "later": "-> out/result", "big": noise(5 << 19)}
	dir, modes := folder(t, files), map[string]fs.FileMode{"run.sh": 0o750, "locked/key": 0o400, "locked": 0o700}
	for name, mode := range modes {
		must(t, os.Chmod(filepath.Join(dir, name), mode))
	}
	packed, err := pack(t, dir)
	must(t, err)
	joined, err := Join(packed.Digest(), func(part int) ([]byte, error) { return packed.Parts()[part], nil })
	out := t.TempDir()
	must(t, err, joined.Unpack(out))
	for name, want := range files {
		data, _ := os.ReadFile(filepath.Join(out, name))
		if target, err := os.Readlink(filepath.Join(out, name)); err == nil {
			data = []byte("-> " + target)
		}
		if string(data) != want {
			t.Errorf("%q has %.20q, want %.20q", name, data, want)
		}
	}
	for name, want := range modes {
		if info, err := os.Stat(filepath.Join(out, name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want the mode %v", name, info, err, want)
		}
	}

	must(t, os.Chtimes(filepath.Join(out, "run.sh"), time.Time{}, time.Unix(1, 0)))
	if again, err := pack(t, out); err != nil || again.Digest() != packed.Digest() {
		t.Errorf("an equal folder gives another snapshot: %v", err)
	}
	if _, err := Join(packed.Digest(), func(int) ([]byte, error) { return packed.Parts()[0], nil }); err == nil {
		t.Error("other parts pass for the snapshot")
	}
}

// The file is a snapshot of a file, a folder and a link.
func TestFormat1IsStillRead(t *testing.T) {
	stored, err := os.ReadFile("testdata/format1.tar.gz")
	out := t.TempDir()
	must(t, err, Snapshot(stored).Unpack(out))
	if got, err := os.ReadFile(filepath.Join(out, "link")); string(got) != "print(1)\n" || Snapshot(stored).Digest() != "52cea7c53428ddb337ef7bf728ef76cda1f6893b" {
		t.Errorf("got %q, %v, with the digest %s", got, err, Snapshot(stored).Digest())
	}
}

func TestWhatGitIgnoresIsLeftOut(t *testing.T) {
	files := map[string]string{
		".gitignore": "*.log\ndata/\n", "top.py": "", "data/set.py": "", "data/x.log": "",
		"src/a.py": "", "src/a.log": "", "src/tracked.log": "", "src/gone.py": "", "src/inner/.gitignore": "*.o", "src/inner/b.c": "", "src/inner/b.o": "",
	}
	plain, repository := folder(t, files), folder(t, files)
	for _, args := range [][]string{{"init"}, {"add", "-f", "src/tracked.log", "src/gone.py"}, {"init", "src/inner"}} {
		_, err := git(t.Context(), repository, args...)
		must(t, err)
	}
	must(t, os.Remove(filepath.Join(repository, "src/gone.py")))
	for dir, want := range map[string]string{
		plain:                             ".gitignore src/a.py src/gone.py src/inner/.gitignore src/inner/b.c top.py",
		repository:                        ".gitignore src/a.py src/inner/.gitignore src/inner/b.c src/tracked.log top.py",
		filepath.Join(repository, "src"):  "a.py inner/.gitignore inner/b.c tracked.log",
		filepath.Join(repository, "data"): "set.py x.log",
	} {
		packed, err := pack(t, dir)
		out := t.TempDir()
		must(t, err, packed.Unpack(out))
		var got []string
		must(t, fs.WalkDir(os.DirFS(out), ".", func(name string, entry fs.DirEntry, err error) error {
			if !entry.IsDir() {
				got = append(got, name)
			}
			return err
		}))
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestPackRefusesWhatIsTooLargeOrLeadsOut(t *testing.T) {
	for want, files := range map[string]map[string]string{
		`over 3 MiB compressed; its largest files are "data/b" (2.50 MiB), "a" (1.00 MiB)`: {"a": noise(1 << 20), "data/b": noise(5 << 19), "c.py": "x"},
		`"data" leads to "/etc"`:        {"data": "-> /etc"},
		`"a/up" leads to "../../nope"`:  {"a/up": "-> ../../nope"},
		`"out" leads to "self/../nope"`: {"self": "-> .", "out": "-> self/../nope"},
	} {
		if _, err := pack(t, folder(t, files)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAForgedSnapshotWritesNothingOutsideItsFolder(t *testing.T) {
	outside := t.TempDir()
	file := func(name string) *tar.Header { return &tar.Header{Name: name, Typeflag: tar.TypeReg} }
	link := func(kind byte, name, target string) *tar.Header {
		return &tar.Header{Name: name, Typeflag: kind, Linkname: target}
	}
	for name, entries := range map[string][]*tar.Header{
		"a path up":            {file("../x")},
		"an absolute path":     {file(outside + "/x")},
		"a file behind a link": {link(tar.TypeSymlink, "l", ".."), file("l/x")},
		"a file over a link":   {link(tar.TypeSymlink, "l", "../x"), file("l")},
		"a chain of links":     {link(tar.TypeSymlink, "l", "self/.."), link(tar.TypeSymlink, "self", ".")},
		"a hard link":          {link(tar.TypeLink, "l", "../x")},
	} {
		var forged bytes.Buffer
		compressed := gzip.NewWriter(&forged)
		archive := tar.NewWriter(compressed)
		for _, entry := range entries {
			must(t, archive.WriteHeader(entry))
		}
		dir := filepath.Join(outside, "code")
		must(t, archive.Close(), compressed.Close(), os.RemoveAll(dir), os.Mkdir(dir, 0o700))
		err := Snapshot(forged.Bytes()).Unpack(dir)
		if beside, _ := os.ReadDir(outside); err == nil || len(beside) != 1 {
			t.Errorf("%s: %v, and %d entries are outside", name, err, len(beside)-1)
		}
	}
}
