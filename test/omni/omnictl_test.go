//go:build linux

package omni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// request is what the stand-in omnictl asks of the stand-in Omni.
type request struct {
	Key, Verb, Type, ID, Template string
	DestroyDisconnected           bool
}

// omnictl has those of the real one's commands that Dormouse uses, with their flags and defaults.
func omnictl(args []string) (int, error) {
	ask := func(r request, into io.Writer) error {
		r.Key = os.Getenv("OMNI_SERVICE_ACCOUNT_KEY")
		body, _ := json.Marshal(r)
		response, err := http.Post(os.Getenv("OMNI_ENDPOINT"), "application/json", bytes.NewReader(body))
		if err != nil {
			return fmt.Errorf("rpc error: code = Unavailable desc = %w", err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			said, _ := io.ReadAll(response.Body)
			return errors.New(strings.TrimSpace(string(said)))
		}
		_, err = io.Copy(into, response.Body)
		return err
	}
	command := func(use string, count int, run func(args []string) error) *cobra.Command {
		return &cobra.Command{
			Use:  use,
			Args: cobra.ExactArgs(count),
			RunE: func(_ *cobra.Command, args []string) error { return run(args) },
		}
	}
	var output, file, name, user string
	var serviceAccount, merge, destroy bool

	get := command("get", 1, func(args []string) error {
		if output != "json" {
			return errors.New("the stand-in prints only JSON")
		}
		return ask(request{Verb: "get", Type: args[0]}, os.Stdout)
	})
	get.Flags().StringVarP(&output, "output", "o", "table", "")
	sync := command("sync", 0, func([]string) error {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		return ask(request{Verb: "sync", Template: string(text)}, os.Stdout)
	})
	sync.Flags().StringVarP(&file, "file", "f", "", "")
	deleteCluster := command("delete", 1, func(args []string) error {
		return ask(request{Verb: "delete cluster", ID: args[0], DestroyDisconnected: destroy}, os.Stdout)
	})
	deleteCluster.Flags().BoolVar(&destroy, "destroy-disconnected-machines", false, "")
	kubeconfig := command("kubeconfig", 1, func(args []string) error {
		if !serviceAccount || user == "" || merge {
			return errors.New("the stand-in needs --service-account, --user and --merge=false")
		}
		var text bytes.Buffer
		if err := ask(request{Verb: "kubeconfig", ID: name}, &text); err != nil {
			return err
		}
		return os.WriteFile(args[0], text.Bytes(), 0o640)
	})
	kubeconfig.Flags().StringVarP(&name, "cluster", "c", "", "")
	kubeconfig.Flags().StringVar(&user, "user", "", "")
	kubeconfig.Flags().BoolVar(&serviceAccount, "service-account", false, "")
	kubeconfig.Flags().BoolVarP(&merge, "merge", "m", true, "")
	kubeconfig.Flags().Duration("ttl", 365*24*time.Hour, "")

	root := &cobra.Command{Use: "omnictl", SilenceErrors: true, SilenceUsage: true}
	cluster := &cobra.Command{Use: "cluster"}
	template := &cobra.Command{Use: "template"}
	template.AddCommand(sync)
	cluster.AddCommand(template, deleteCluster)
	root.AddCommand(get, cluster, kubeconfig, command("delete", 2, func(args []string) error {
		return ask(request{Verb: "delete", Type: args[0], ID: args[1]}, os.Stdout)
	}))
	root.SetArgs(args)
	fmt.Fprintln(os.Stderr, "[WARN] omnictl version differs from the backend version.")
	if err := root.Execute(); err != nil {
		return 1, err
	}
	return 0, nil
}
