package machines

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Nothing outside a guest knows the name of its image's default user. But when root logs in with a key, cloud-init answers with that
// name in place of a shell. And where root gets a shell, that is the user.
var (
	loginHint = regexp.MustCompile(`^Please login as the user "([a-zA-Z0-9_][-a-zA-Z0-9_.]{0,31})"`)
	rootHint  = "dormouse-is-root"
)

// defaultUser returns "" if the user's arguments or ssh config name a user, or if the guest gives no hint. A name is asked for once.
func (g guestSSH) defaultUser(ctx context.Context, warnings io.Writer, args []string) (string, error) {
	settings := g.settings(ctx, args...)
	if !slices.Equal(settings["user"], g.settings(ctx, "-F", "none")["user"]) || slices.Contains(args, "-l") {
		return "", nil
	}
	cache, _ := os.UserCacheDir()
	remembered := filepath.Join(cache, "dormouse", "ssh-users", hostKeyAlias(g.instance))
	if user, err := os.ReadFile(remembered); err == nil {
		return string(user), nil
	}
	// The user's own arguments may end in a command, which must not run as root.
	options := []string{"-T", "-l", "root", "-o", "PreferredAuthentications=publickey", "-o", "ClearAllForwardings=yes"}
	options = append(options, acceptNewKey(settings)...)
	for _, choice := range settings["stricthostkeychecking"] {
		// The first value counts, so this applies only if the user has chosen it.
		options = append(options, "-o", "StrictHostKeyChecking="+choice)
	}
	for _, file := range settings["identityfile"] {
		options = append(options, "-i", file)
	}
	for _, files := range settings["userknownhostsfile"] {
		options = append(options, "-o", "UserKnownHostsFile="+files)
	}
	var user string
	err := g.cluster.WithLocalPort(ctx, g.instance, g.port, func(address string) error {
		user = g.askAsRoot(ctx, slices.Concat(options, destination(g.instance, address)))
		return nil
	})
	if user == "" && err == nil {
		fmt.Fprintf(warnings, "%s did not name its default user, so ssh uses your own name; choose another with USER@%[1]s\n", g.instance.Name)
	}
	if user != "" && os.MkdirAll(filepath.Dir(remembered), 0o700) == nil {
		// Without this, it is only asked again.
		_ = os.WriteFile(remembered, []byte(user), 0o600)
	}
	return user, err
}

// settings returns what ssh would use with args, by the lower-case name of each option.
func (g guestSSH) settings(ctx context.Context, args ...string) map[string][]string {
	// If ssh refuses the arguments, it says so when it is run for real.
	printed, _ := exec.CommandContext(ctx, g.program, append([]string{"-G", "127.0.0.1"}, args...)...).Output()
	settings := map[string][]string{}
	for line := range strings.Lines(string(printed)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[name] = append(settings[name], value)
	}
	return settings
}

// askAsRoot does not wait for ssh to end, because cloud-init sleeps for ten seconds after its hint.
func (g guestSSH) askAsRoot(ctx context.Context, args []string) string {
	ctx, cancel := context.WithCancel(ctx)
	ssh := exec.CommandContext(ctx, g.program, append(args, "echo", rootHint)...)
	ssh.WaitDelay = time.Second
	output, err := ssh.StdoutPipe()
	if err != nil || ssh.Start() != nil {
		cancel()
		return ""
	}
	defer ssh.Wait() //nolint:errcheck // It has been killed.
	defer cancel()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == rootHint {
			return "root"
		}
		if hint := loginHint.FindStringSubmatch(lines.Text()); hint != nil {
			return hint[1]
		}
	}
	return ""
}
