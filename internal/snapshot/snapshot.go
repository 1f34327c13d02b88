// Package snapshot packs a folder of code, and unpacks it in a pod. No path or link of a snapshot leaves its folder.
// It uses only the standard library, which keeps gpujob-init small.
//
// Format 1 is a tar archive of files, folders and symbolic links, compressed with gzip and cut into parts that each fit a Secret.
// It has no times and no owners, so equal folders give equal snapshots.
package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	// SecretType is that of a snapshot's parts. It ends in the format's number.
	SecretType = "gpujob.dev/code.v1"
	// PartSize is the most that a Secret holds.
	PartSize = 1 << 20
	MaxParts = 3
	MaxSize  = MaxParts * PartSize
)

// Snapshot is a compressed archive.
type Snapshot []byte

// Digest is the value of spec.code. It is short enough for a label.
func (s Snapshot) Digest() string {
	sum := sha256.Sum256(s)
	return hex.EncodeToString(sum[:20])
}

func (s Snapshot) Parts() [][]byte { return slices.Collect(slices.Chunk([]byte(s), PartSize)) }

func SecretName(digest string, part int) string {
	return fmt.Sprintf("gpujob-code-%s-%d", digest, part)
}

// Key is a part's key in its Secret, and so the name of its file in the pod.
func Key(part int) string { return fmt.Sprintf("part-%d", part) }

// Join puts a snapshot together. read returns nil for a part that does not exist.
func Join(digest string, read func(part int) ([]byte, error)) (Snapshot, error) {
	var s Snapshot
	for part := range MaxParts {
		data, err := read(part)
		if err != nil {
			return nil, err
		}
		if s = append(s, data...); s.Digest() == digest {
			return s, nil
		}
	}
	return nil, fmt.Errorf("the Secrets %s and so on are missing or do not hold the snapshot %s", SecretName(digest, 0), digest)
}

// checkLink refuses a link that leads out of root, also by way of other links. One that leads nowhere is judged by its text.
func checkLink(root *os.Root, name, target string) error {
	_, err := root.Stat(name)
	leadsNowhere := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	if err == nil || leadsNowhere && filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
		return nil
	}
	return fmt.Errorf("the link %q leads to %q, which is not a relative path inside the folder", name, target)
}
