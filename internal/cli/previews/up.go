package previews

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v4/pkg/strvals"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/previews/deploy"
	"dormouse.dev/dormouse/internal/cli/previews/render"
	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// up is one run of "dormouse preview up".
type up struct {
	*upFlags
	session *command.Session
	cluster *command.Cluster
	content *render.Content
	// preview is the latest version that this run has seen. isNew is true if this run has created it.
	preview *v1alpha1.Preview
	isNew   bool
}

func upCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up NAME (--chart CHART | -k FOLDER | -f FILES)",
		Short: "Make or update a preview, and wait until it has started",
		Long: "Make or update a preview, and wait until it has started.\n\n" +
			"NAME can be any text, such as a branch's name. If an update fails, the earlier version is put back.",
		Example: "  dormouse preview up pr-412 --chart ./chart --set image.tag=4f1c9a --ttl 3d\n" +
			"  dormouse preview up feature/login -k overlays/preview -o json",
		Args: command.Arguments(1, 1),
	}
	flags := &upFlags{}
	flags.addTo(cmd)
	output := command.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		started := time.Now()
		if err := flags.check(cmd); err != nil {
			return err
		}
		u := &up{upFlags: flags, session: s}
		u.content, err = flags.source.Load(s.In, s.Err)
		if err != nil {
			return err
		}
		u.cluster, err = s.Connect()
		if err != nil {
			return err
		}
		// The first interrupt has the run go back to the earlier version. A second one must end it at once.
		defer context.AfterFunc(cmd.Context(), func() { signal.Reset(os.Interrupt, syscall.SIGTERM) })()
		if err := u.run(cmd.Context(), args[0]); err != nil {
			return err
		}
		if *output != "" {
			return output.Print(s.Out, summarize(u.preview))
		}
		fmt.Fprintf(s.Out, "preview %s is running in namespace %s, and ends %s (%s)\n", preview.NameOf(u.preview), u.preview.Name,
			command.DescribeEnd(u.preview.Status.ExpiresAt, time.Now()), command.Seconds(time.Since(started)))
		for _, url := range u.preview.Status.URLs {
			fmt.Fprintln(s.Out, url)
		}
		return nil
	}
	return cmd
}

func (u *up) run(ctx context.Context, name string) error {
	if err := u.findOrCreate(ctx, name); err != nil {
		return err
	}
	held, unlock, err := preview.Lock(ctx, u.cluster, u.preview.Name, u.session.Err)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(held, cancel)()
	if !u.isNew {
		// The other flags wait for the end. An update that fails must not shorten the earlier version's life.
		if err := u.renew(ctx, u.addSeeds); err != nil {
			return err
		}
	}

	group := &v1alpha1.SleepGroup{}
	if err := u.cluster.Get(ctx, client.ObjectKey{Namespace: u.preview.Name, Name: u.preview.Name}, group); err != nil {
		return err
	}
	if err := remote.CheckNotStopped(group); err != nil {
		return fmt.Errorf("it is suspended; first run: dormouse resume -n %s %[1]s", group.Name)
	}
	defer u.cluster.KeepAwake(held, group, "preview up")()

	adapter, err := u.adapter()
	if err != nil {
		return errors.Join(err, u.discardIfNew(held))
	}
	attempt := &deploy.Run{
		Cluster:   u.cluster.Cluster,
		Flags:     u.session.Flags,
		Namespace: u.preview.Name,
		Release:   u.release,
		Content:   u.content,
		Adapter:   adapter,
		Timeout:   u.timeout,
	}
	if err := attempt.Apply(ctx, held); err != nil {
		if attempt.Untouched {
			return errors.Join(err, u.discardIfNew(held))
		}
		return err
	}
	err = u.renew(held, func(spec *v1alpha1.PreviewSpec) {
		u.applyFlags(spec)
		spec.Hosts = adapter.Hosts
	})
	if err != nil {
		return err
	}
	unrouted := adapter.Sharing.URL(adapter.Sharing.PreviewHost(u.preview.Name, "has-no-such-route"))
	u.printNotes(ctx, append(adapter.Notes, visitAll(ctx, u.preview.Status.URLs, unrouted)...))
	return nil
}

// adapter also sets the chart's values that name the preview's host.
func (u *up) adapter() (*render.Adapter, error) {
	adapter := &render.Adapter{API: u.cluster, Preview: u.preview, Expose: u.expose, Seeds: u.seeds, DeleteEmptyDirData: u.deleteEmptyDirData}
	if settings := u.preview.Status.Sharing; settings != nil {
		if err := json.Unmarshal(settings.Raw, &adapter.Sharing); err != nil {
			return nil, err
		}
	} else if len(u.hostKeys)+len(u.urlKeys) > 0 {
		return nil, errors.New("--set-host and --set-url need a domain for previews; an administrator can set environments.share.domain")
	}
	host := adapter.Sharing.PreviewHost(u.preview.Name, render.MainHost)
	for value, keys := range map[string][]string{host: u.hostKeys, adapter.Sharing.URL(host): u.urlKeys} {
		for _, key := range keys {
			if strings.Contains(key, "=") {
				return nil, fmt.Errorf("--set-host and --set-url take only the name of a value, such as ingress.host, and not %.100s", key)
			}
			if err := strvals.ParseLiteralInto(key+"="+value, u.content.Values); err != nil {
				return nil, fmt.Errorf("setting the value %s: %w", key, err)
			}
		}
	}
	return adapter, nil
}

// printNotes adds to notes what keeps the preview from having an address, or from sleeping whole.
func (u *up) printNotes(ctx context.Context, notes []string) {
	namespace := u.preview.Name
	if len(u.preview.Status.URLs) == 0 {
		notes = append(notes, fmt.Sprintf("it has no address; pass --expose SERVICE, or run: dormouse connect -n %s %[1]s", namespace))
	}
	var group v1alpha1.SleepGroup
	// The notes can do without it.
	_ = u.cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: namespace}, &group)
	var running, withScratch []string
	for _, exception := range group.Status.Exceptions {
		if strings.Contains(exception.Message, "emptyDir") {
			withScratch = append(withScratch, exception.Object)
		} else if exception.Reason != v1alpha1.ReasonHeadlessService {
			running = append(running, exception.Object)
		}
	}
	if len(withScratch) > 0 {
		notes = append(notes, health.Some(withScratch)+
			" will not sleep, which would empty an emptyDir; if that may go, pass --delete-emptydir-data")
	}
	if len(running) > 0 {
		notes = append(notes, fmt.Sprintf("%s will not sleep; to see why, run: dormouse status -n %s %[2]s", health.Some(running), namespace))
	}
	for _, note := range notes {
		fmt.Fprintln(u.session.Err, "note:", health.Plain(note))
	}
}
