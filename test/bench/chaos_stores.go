//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	bootID = "cat /proc/sys/kernel/random/boot_id"
	// accessTime bounds one read or write, a wake included.
	accessTime = 30 * time.Second
)

// store is a place where users keep data, reached as they would reach it.
type store struct {
	write func(ctx context.Context, text string) error
	read  func(ctx context.Context) (string, error)
}

func (w *world) stores() map[string]store {
	return map[string]store{
		"an Application's volume": w.behind("db:8080/"),
		"a member's volume":       w.behind("pr-front:8080/", "pr-store:8080/"),
		"a SleepGroup's volume":   w.behind("their-front:80/", "their-store:8080/"),
		"a device's layer":        inShell(w.onDevice, "echo %s > /data/marks", "cat /data/marks"),
		"a guest's root disk":     inShell(w.ssh, "echo %s > /root/marks; sync", "echo 3 > /proc/sys/vm/drop_caches; cat /root/marks"),
		"a guest's Disk":          inShell(w.ssh, "echo %s > /dev/vdc; sync", "head -n 1 /dev/vdc"),
		"a Devenv's etcd":         {w.writeToDevenv, w.readFromDevenv},
	}
}

// behind is a file of the last Application. It visits the others first, so that all are awake.
func (w *world) behind(urls ...string) store {
	get := func(ctx context.Context, request string) (text string, err error) {
		for _, url := range urls[:len(urls)-1] {
			if _, err := w.from.Get(ctx, url); err != nil {
				return "", err
			}
		}
		return w.from.Get(ctx, urls[len(urls)-1]+request)
	}
	return store{
		write: func(ctx context.Context, text string) error {
			_, err := get(ctx, "write?file=/data/marks&text="+text)
			return err
		},
		read: func(ctx context.Context) (string, error) { return get(ctx, "read?file=/data/marks") },
	}
}

func inShell(shell func(context.Context, string) (string, error), write, read string) store {
	return store{
		write: func(ctx context.Context, text string) error {
			_, err := shell(ctx, fmt.Sprintf(write, text))
			return err
		},
		read: func(ctx context.Context) (string, error) { return shell(ctx, read) },
	}
}

func (w *world) ssh(ctx context.Context, command string) (string, error) {
	conn, err := w.from.Dial(ctx, "box:22")
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return kit.SSH(conn, command)
}

func (w *world) onDevice(ctx context.Context, command string) (string, error) {
	cmd := w.Command(ctx, w.Dormouse, "-n", chaosNamespace, "android", "shell", "pixel", command)
	cmd.Env = append(cmd.Env, w.adb.Env...)
	cmd.WaitDelay = time.Second
	said, err := kit.Output(cmd)
	return strings.TrimSpace(said), err
}

func (w *world) devenvClient(ctx context.Context) (client.Client, error) {
	var secret corev1.Secret
	if err := w.Get(ctx, client.ObjectKey{Namespace: chaosNamespace, Name: "mine-kubeconfig"}, &secret); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil {
		return nil, err
	}
	config.Timeout = accessTime
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return w.from.Dial(ctx, "mine:443") }
	return kit.NewClient(config)
}

func (w *world) writeToDevenv(ctx context.Context, text string) error {
	api, err := w.devenvClient(ctx)
	if err != nil {
		return err
	}
	return kit.ApplyYAML(ctx, api, "default", "{apiVersion: v1, kind: ConfigMap, metadata: {name: marks}, data: {marks: "+text+"}}")
}

func (w *world) readFromDevenv(ctx context.Context) (string, error) {
	api, err := w.devenvClient(ctx)
	if err != nil {
		return "", err
	}
	var marks corev1.ConfigMap
	err = api.Get(ctx, client.ObjectKey{Namespace: "default", Name: "marks"}, &marks)
	return marks.Data["marks"], err
}

func (w *world) eachStore(ctx context.Context, do func(context.Context, store) error) error {
	ctx, cancel := context.WithTimeout(ctx, accessTime)
	defer cancel()
	var group errgroup.Group
	for name, one := range w.stores() {
		group.Go(func() error {
			if err := do(ctx, one); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// mark gives every store a text that it has not had before.
func (w *world) mark(ctx context.Context, round int) error {
	w.marks += fmt.Sprintf("m%d.", round)
	return kit.Eventually(ctx, recovery, func() error {
		return w.eachStore(ctx, func(ctx context.Context, one store) error { return one.write(ctx, w.marks) })
	})
}

// marksKept also asks that the guest has never lost its memory.
func (w *world) marksKept(ctx context.Context) error {
	err := w.eachStore(ctx, func(ctx context.Context, one store) error {
		text, err := one.read(ctx)
		if err == nil && text != w.marks {
			err = fmt.Errorf("it has %q, and not %q", text, w.marks)
		}
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, accessTime)
	defer cancel()
	now, err := w.ssh(ctx, bootID)
	if err != nil {
		return fmt.Errorf("asking the guest for its boot id: %w", err)
	}
	if now != w.bootID {
		return errors.New("the guest has booted again")
	}
	return nil
}
