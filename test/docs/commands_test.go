//go:build linux

package docs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"dormouse.dev/dormouse/internal/cli"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

// commandsIn returns the words of each command of a script, those within others too. A substitution stands as its own text.
func commandsIn(script string) (commands [][]string, err error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, err
	}
	config := &expand.Config{CmdSubst: func(to io.Writer, _ *syntax.CmdSubst) error { _, err := io.WriteString(to, "output"); return err }}
	for node := range syntax.Preorder(file) {
		if call, is := node.(*syntax.CallExpr); is && len(call.Args) > 0 {
			words, wordsErr := expand.Fields(config, call.Args...)
			commands = append(commands, words)
			err = errors.Join(err, wordsErr)
		}
	}
	return commands, err
}

func run(path string, args ...string) error {
	cmd := exec.Command(path, args...)
	cmd.Env = append(tools.Env(), "KUBECONFIG="+os.DevNull)
	_, err := kit.Output(cmd)
	return err
}

func checkValues(args ...string) error {
	return run(tools.Path(kit.Helm), append([]string{"template", "deploy/chart", "--set=image=x"}, args...)...)
}

// checkOurs asks for the right number of arguments only of a command that is whole, and not just mentioned.
func checkOurs(args []string, whole bool) error {
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	command, rest, err := root.Find(args)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	err = command.ParseFlags(rest)
	if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown || err != nil && whole {
		return err
	}
	if whole || command.HasSubCommands() {
		if err := command.ValidateArgs(command.Flags().Args()); err != nil {
			return err
		}
	}
	if values, _ := command.Flags().GetStringArray("set"); command.Name() == "install" && len(values) > 0 {
		return checkValues("--set=" + strings.Join(values, ","))
	}
	return nil
}

func checkCommand(words []string) error {
	for _, word := range words {
		if inCheckout := regexp.MustCompile(`^(\./)?(examples|charts|deploy|test|internal|cmd|\.ci)/`); inCheckout.MatchString(word) {
			if _, err := os.Stat(word); err != nil {
				return err
			}
		}
	}
	switch line := strings.Join(words, " "); {
	case words[0] == "sudo":
		return checkCommand(words[1:])
	case words[0] == "dormouse":
		return checkOurs(words[1:], true)
	case strings.HasPrefix(line, "go run ./cmd/dormouse "):
		return checkOurs(words[3:], true)
	// Both read their flags before they print the help.
	case words[0] == "kubectl":
		return run(tools.Path(programs.Kubectl), append(words[1:], "--help")...)
	case words[0] == "helm":
		return run(tools.Path(kit.Helm), append(words[1:], "--help")...)
	case !strings.Contains(words[0], "/") && !slices.Contains(strings.Fields("go cd cat curl kill adb apt scp velero"), words[0]):
		return fmt.Errorf("this test does not know %s", words[0])
	}
	return nil
}

func TestEveryCommandIsOneThatExists(t *testing.T) {
	mention := regexp.MustCompile("`dormouse ([^`]+)`")
	checked := 0
	for _, page := range pages {
		for _, script := range page.In("sh") {
			commands, err := commandsIn(script)
			for _, words := range commands {
				checked++
				err = errors.Join(err, checkCommand(words))
			}
			if err != nil {
				t.Errorf("%s: %v, in:\n%s", page.Path, err, script)
			}
		}
		for _, match := range mention.FindAllStringSubmatch(page.Prose, -1) {
			if err := checkOurs(strings.Fields(match[1]), false); err != nil {
				t.Errorf("%s: %s: %v", page.Path, match[0], err)
			}
		}
	}
	if checked == 0 {
		t.Error("no command was found")
	}
}

func TestAWrongCommandIsNoticed(t *testing.T) {
	for _, script := range []string{
		"dormouse slep x",
		"dormouse env creat x",
		"dormouse sleep",
		"dormouse wake x --fro 1h",
		"dormouse install --set familes.android=true",
		"kubectl get pods --nonsense",
		"kubectl apply -f examples/missing.yaml",
		`helm install --nonsense`,
		`go version "$(dormouse image posh x)"`,
	} {
		commands, _ := commandsIn(script)
		if !slices.ContainsFunc(commands, func(words []string) bool { return checkCommand(words) != nil }) {
			t.Errorf("%s passes", script)
		}
	}
}
