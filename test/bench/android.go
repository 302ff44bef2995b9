//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/adbd"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const pushMiB, pushRounds = 200, 15

func newDevice(namespace string, i int) *v1alpha1.RedroidInstance {
	return &v1alpha1.RedroidInstance{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("device-%d", i)},
		Spec:       v1alpha1.RedroidInstanceSpec{Index: int32(i)},
	}
}

var devices = family{
	values:  kit.AndroidValues,
	prepare: (*kit.Access).AllowAndroid,
	writes:  atMost(4),
	build:   func(namespace string, i int) v1alpha1.Sleepable { return newDevice(namespace, i) },
	done: goalOf(&v1alpha1.RedroidInstanceList{}, func(device *v1alpha1.RedroidInstance) bool {
		return device.Status.PodName != "" && device.Status.Address != ""
	}),
	models: func(ctx context.Context, api client.Reader, device v1alpha1.Sleepable) ([]client.Object, error) {
		pod := &corev1.Pod{}
		policy := &networkingv1.NetworkPolicy{}
		service := &corev1.Service{}
		get := func(name string, into client.Object) error {
			return api.Get(ctx, client.ObjectKey{Namespace: device.GetNamespace(), Name: name}, into)
		}
		return []client.Object{pod, policy, service},
			errors.Join(
				get(device.(*v1alpha1.RedroidInstance).Status.PodName, pod),
				get("redroid-"+device.GetName(), policy),
				get(device.GetName(), service),
			)
	},
	copyStatus: func(to, from v1alpha1.Sleepable) {
		to.(*v1alpha1.RedroidInstance).Status = *from.(*v1alpha1.RedroidInstance).Status.DeepCopy()
	},
}

func android(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	pushed, err := adbPush(ctx, tools)
	if err != nil {
		return nil, err
	}
	converged, err := devices.converge(ctx, tools)
	return append(converged, pushed...), err
}

// adbPush has the real adb push one file to the stand-in's adbd, through the gateway and straight.
func adbPush(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	plane, err := kit.StartPlane(ctx, tools, false, kit.AndroidValues...)
	if err != nil {
		return nil, err
	}
	defer plane.Stop()
	direct := netip.AddrPortFrom(sandbox.NextAddress(), 5555)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", direct.String())
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	go adbd.Device{}.Serve(listener)
	through, err := startGatewayToDevice(ctx, plane, direct.Addr())
	if err != nil {
		return nil, err
	}
	adb, err := tools.StartADB(ctx)
	if err != nil {
		return nil, err
	}
	defer adb.Stop()
	content := make([]byte, pushMiB<<20)
	from := plane.Dir.Path("pushed")
	to := plane.Dir.Path("received")
	_, _ = rand.Read(content)
	if err := errors.Join(
		os.WriteFile(from, content, 0o644),
		adb.Connect(ctx, through.String()),
		adb.Connect(ctx, direct.String()),
	); err != nil {
		return nil, err
	}
	samples, err := alternate(pushRounds, through, direct, func(device netip.AddrPort) (float64, error) {
		started := time.Now()
		_, err := kit.Output(adb.Command(ctx, "-s", device.String(), "push", from, to))
		rate := pushMiB / time.Since(started).Seconds()
		if info, statErr := os.Stat(to); err != nil || statErr != nil || info.Size() != pushMiB<<20 {
			return 0, errors.Join(errors.New("the file did not arrive whole"), err, statErr)
		}
		return rate, os.Remove(to)
	})
	if err != nil {
		return nil, err
	}
	log.Printf("MiB a second: gateway %.0f, direct %.0f", samples[0], samples[1])
	ours := median(samples[0])
	floor := median(samples[1])
	return []figure{
		{"adb_push_ratio", ours / floor, atLeast(0.8)},
		{"adb_push_mib_per_second", ours, nil},
		{"direct_push_mib_per_second", floor, nil},
	}, nil
}

func startGatewayToDevice(ctx context.Context, plane *kit.Plane, address netip.Addr) (netip.AddrPort, error) {
	_, controllerErr := plane.StartController(ctx)
	gateway, gatewayErr := plane.StartGateway(ctx, gatewayName)
	if err := errors.Join(controllerErr, gatewayErr, plane.NewNamespace(ctx, "bench"), plane.AllowAndroid(ctx, "bench")); err != nil {
		return netip.AddrPort{}, err
	}
	if err := kit.Eventually(ctx, time.Minute, func() error {
		var pods corev1.PodList
		err := kit.ApplyYAML(
			ctx,
			plane,
			"bench",
			kit.ObjectYAML("RedroidInstance", "pixel", "index: 0, sleep: {allowFrom: [{cidr: 198.18.0.0/16}]}"),
		)
		err = errors.Join(err, plane.List(ctx, &pods, client.InNamespace("bench")))
		if err != nil || len(pods.Items) == 0 {
			return errors.Join(errors.New("the device has no pod"), err)
		}
		return plane.MarkRunning(ctx, &pods.Items[0], address)
	}); err != nil {
		return netip.AddrPort{}, err
	}
	ports, err := plane.Entrance(ctx, client.ObjectKey{Namespace: "bench", Name: "redroidinstance-pixel"}, gateway)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return ports[0], awaitQuiet(ctx, plane)
}
