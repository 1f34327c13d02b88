//go:build unix && !linux

package runner

import "errors"

// adoptOrphans is here so that gpujob-init builds on a developer's machine.
func adoptOrphans() error { return errors.ErrUnsupported }
