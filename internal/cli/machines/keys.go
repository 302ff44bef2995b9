package machines

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const keysUsage = "a file with a public key that may log in (default: those of your ssh agent, and ~/.ssh/id_*.pub)"

// publicKeys returns the keys in files or, if there are none, the user's own.
func publicKeys(ctx context.Context, files []string) (keys []string, _ error) {
	if len(files) == 0 {
		return ownKeys(ctx), nil
	}
	for _, path := range files {
		key, err := readPublicKey(path)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// ownKeys returns the keys that ssh would try by default. Those that cannot be read are of no use to it either.
func ownKeys(ctx context.Context) (keys []string) {
	home, _ := os.UserHomeDir()
	paths, _ := filepath.Glob(filepath.Join(home, ".ssh", "id_*.pub"))
	for _, path := range paths {
		if key, err := readPublicKey(path); err == nil {
			keys = append(keys, key)
		}
	}
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", os.Getenv("SSH_AUTH_SOCK")); err == nil {
		defer conn.Close()
		held, _ := agent.NewClient(conn).List()
		for _, key := range held {
			keys = append(keys, authorizedKey(key))
		}
	}
	// A certificate is not a key that a guest can list.
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "-cert-v01@") })
	slices.Sort(keys)
	return slices.Compact(keys)
}

// readPublicKey parses the file, so that a private key can never reach the Instance's spec.
func readPublicKey(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(content)
	if err != nil {
		return "", fmt.Errorf("--ssh-key: %s has no public key; give the file whose name ends in .pub", path)
	}
	return authorizedKey(key), nil
}

func authorizedKey(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}
