package remoteshell

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"golang.org/x/crypto/ssh"
)

const (
	// SecretType is that of a job's key. It ends in the format's number. In format 1, KeyFile has 32 random bytes.
	SecretType = "gpujob.dev/remote-shell.v1"
	KeyFile    = "key"
	keySize    = 32
)

func NewKey() []byte {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	return key
}

func (s *Shell) clientKey() ssh.Signer { return s.derive("client") }

// hostKey is a pod's own, because a cached address may by now be that of another rank or an earlier attempt.
func (s *Shell) hostKey(rank int) ssh.Signer {
	return s.derive(fmt.Sprintf("host %d %d", s.Attempt, rank))
}

func (s *Shell) derive(purpose string) ssh.Signer {
	seed := hmac.New(sha256.New, s.Key)
	seed.Write([]byte(purpose))
	signer, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed.Sum(nil))) // It takes any Ed25519 key.
	return signer
}
