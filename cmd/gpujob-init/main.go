// Command gpujob-init is the init container that unpacks a job's code. It is linked statically, so that it runs in any image.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gpujob/gpujob/internal/snapshot"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "install":
		err = install(args[1])
	case len(args) == 4 && args[0] == "unpack":
		err = unpack(args[1], args[2], args[3])
	default:
		err = errors.New("usage: gpujob-init install DIR, or gpujob-init unpack DIGEST PARTS_DIR DIR")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpujob-init:", err)
		os.Exit(1)
	}
}

// install copies this program into a volume.
func install(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, filepath.Base(self)), program, 0o755)
}

func unpack(digest, partsDir, dir string) error {
	code, err := snapshot.Join(digest, func(part int) ([]byte, error) {
		data, err := os.ReadFile(filepath.Join(partsDir, snapshot.Key(part)))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return data, err
	})
	if err != nil {
		return err
	}
	return code.Unpack(dir)
}
