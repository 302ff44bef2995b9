//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	guestMiB, bootRounds, vmWakes = 1024, 7, 11
	guestSpec                     = "instanceTypeRef: {name: bench}, image: 'host:tiny', rootDiskSize: 1Gi, sleep: {after: " +
		"1h, allowFrom: [{cidr: 198.18.0.0/16}]}"
)

type vmBench struct {
	*kit.Host
	gateway *kit.Server
	// model is the first machine, whose cloud-init volume and accelerator bare QEMU gets too.
	model v1alpha1.Instance
}

func vm(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	plane, err := kit.StartPlane(ctx, tools, true, kit.MachinesOn)
	if err != nil {
		return nil, err
	}
	rack, err := kit.NewRack(ctx, plane)
	if err != nil {
		return nil, err
	}
	defer rack.Stop()
	b := &vmBench{}
	if err := b.setUp(ctx, rack); err != nil {
		return nil, err
	}
	var wakes, saved, resident []float64
	for range vmWakes {
		if err := b.hibernate(ctx, &b.model); err != nil {
			return nil, err
		}
		rss := 0.0
		if pid, err := kit.GuestProcess(string(b.model.Status.ID)); err == nil {
			rss, err = kit.Memory(pid, "VmRSS")
			if err != nil {
				return nil, err
			}
		}
		took, err := b.greet(ctx, b.model.Name, time.Time{})
		if err != nil {
			return nil, err
		}
		wakes = append(wakes, took)
		saved = append(saved, float64(b.model.Status.Host.SavedBytes)/(1<<20))
		resident = append(resident, rss)
	}
	if err := b.hibernate(ctx, &b.model); err != nil {
		return nil, err
	}
	boots, err := alternate(bootRounds, b.bootOurs, b.bootBare, func(boot func(context.Context) (float64, error)) (float64, error) {
		time.Sleep(2 * time.Second)
		return boot(ctx)
	})
	if err != nil {
		return nil, err
	}
	log.Printf("seconds, with %s: boots %.2f, bare QEMU's %.2f, wakes %.3f", b.model.Status.Host.Accelerator, boots[0], boots[1], wakes)
	boot := median(boots[0])
	bare := median(boots[1])
	wake := median(wakes)
	restores, err := b.restores(ctx)
	if err != nil {
		return nil, err
	}
	clones, err := b.clones(ctx, min(boot, bare))
	if err != nil {
		return nil, err
	}
	return slices.Concat([]figure{
		{"boot_ratio", boot / bare, atMost(1.15)},
		{"boot_seconds", boot, nil},
		{"bare_boot_seconds", bare, nil},
		{"wake_ratio", wake / min(boot, bare), atMost(0.12)},
		{"wake_seconds", wake, nil},
		{"asleep_rss_mib", slices.Max(resident), atMost(0)},
		{"saved_ratio", median(saved) / guestMiB, atMost(0.15)},
		{"saved_mib", median(saved), nil},
	}, restores, clones), nil
}

// setUp ends with one machine booted, so that the host has the image in its cache.
func (b *vmBench) setUp(ctx context.Context, rack *kit.Rack) (err error) {
	var failures [3]error
	_, failures[0] = rack.StartController(ctx)
	b.gateway, failures[1] = rack.StartGateway(ctx, gatewayName)
	b.Host, failures[2] = rack.NewHost(ctx, "bench")
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	// The clones all run at once, which is more than a small host takes by default.
	room := fmt.Sprint("--cpus=", cloneCount+2)
	if err := errors.Join(b.Start(ctx, room), b.NewNamespace(ctx, "bench"), kit.ApplyYAML(ctx, rack, "bench",
		fmt.Sprintf(
			"{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: bench}, capabilities: {cpu: 1, memory: "+
				"%dMi}}\n---\n%s",
			guestMiB, kit.ObjectYAML("Instance", "model", guestSpec)))); err != nil {
		return err
	}
	b.model.Namespace = "bench"
	b.model.Name = "model"
	_, err = b.greet(ctx, b.model.Name, time.Time{})
	return err
}

func (b *vmBench) hibernate(ctx context.Context, instance *v1alpha1.Instance) error {
	time.Sleep(time.Second)
	_, err := b.CLI(ctx, "sleep", "-n", "bench", instance.Name)
	time.Sleep(2 * time.Second)
	return errors.Join(err, b.Get(ctx, client.ObjectKeyFromObject(instance), instance))
}

// greet makes one connection through the gateway, and returns the time to its banner from since or, if that is zero, from the dial.
func (b *vmBench) greet(ctx context.Context, name string, since time.Time) (float64, error) {
	ports, err := b.Entrance(ctx, client.ObjectKey{Namespace: "bench", Name: "instance-" + name}, b.gateway)
	if err != nil {
		return 0, err
	}
	if since.IsZero() {
		since = time.Now()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", ports[0].String())
	if err == nil {
		err = kit.AwaitBanner(conn)
	}
	return time.Since(since).Seconds(), err
}

func (b *vmBench) bootOurs(ctx context.Context) (float64, error) {
	started := time.Now()
	if err := kit.ApplyYAML(ctx, b.Rack, "bench", kit.ObjectYAML("Instance", "fresh", guestSpec)); err != nil {
		return 0, err
	}
	took, err := b.greet(ctx, "fresh", started)
	_, deleteErr := b.Kubectl(ctx, "", "delete", "-n", "bench", "instance/fresh", "--cascade=foreground")
	return took, errors.Join(err, deleteErr)
}

// bootBare times QEMU alone, on a tap. Its network and its root disk are made beforehand.
func (b *vmBench) bootBare(ctx context.Context) (float64, error) {
	bare, err := b.newBareGuest(ctx, &b.model)
	if err != nil {
		return 0, err
	}
	defer bare.stop()
	return bare.start(ctx, nil)
}
