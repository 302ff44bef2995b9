package machines

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/images"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const mebibyte = 1 << 20

// DiskCommand returns "dormouse disk" and its subcommands.
func DiskCommand(s *command.Session) *cobra.Command {
	cmd := command.Group("disk", "Copy the data of a Disk that no guest has")
	cmd.AddCommand(diskExportCommand(s), diskImportCommand(s))
	return cmd
}

func openDisk(ctx context.Context, s *command.Session, c *command.Cluster, name string, access v1alpha1.Access) (*tunnel.Stream, error) {
	var disk v1alpha1.Disk
	if err := s.Await(ctx, time.Minute, func(ctx context.Context) (string, error) {
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, &disk); err != nil {
			return "", err
		}
		ready := cmp.Or(
			meta.FindStatusCondition(disk.Status.Conditions, v1alpha1.ConditionReady),
			&metav1.Condition{Message: command.NotSeen},
		)
		if ready.Status != metav1.ConditionTrue || disk.Status.ObservedGeneration != disk.Generation {
			return "disk/" + name + ": " + ready.Message, nil
		}
		return "", nil
	}); err != nil {
		return nil, err
	}
	if disk.Status.Fleet == "" {
		return nil, fmt.Errorf("disk/%s has never been used, so it holds nothing", name)
	}
	dialer, err := tunnel.NewDialer(ctx, c.Config, c, tunnel.Destination{
		Namespace: c.Namespace, Target: v1alpha1.TargetRef{Kind: "Disk", Name: name}, Access: access, Gateway: *disk.Status.Gateway,
	})
	if err != nil {
		return nil, err
	}
	return dialer.Open(ctx, "")
}

func diskExportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export NAME FILE", Short: "Write a Disk to a raw file, to one that ends in .gz, or to - as gzip",
		Example: "  dormouse disk export data data.img\n  dormouse disk export data - | dormouse disk import copy - --size 10Gi",
	}
	return s.WithCluster(cmd, 2, func(ctx context.Context, c *command.Cluster, args []string) error {
		packed, err := openDisk(ctx, s, c, args[0], v1alpha1.AccessExport)
		if err != nil {
			return err
		}
		defer packed.Close()
		return saveExport(s, packed, "disk/"+args[0], args[1])
	})
}

func rootExportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export NAME FILE",
		Short:   "Write the root disk of a machine that is off to a raw file, to one that ends in .gz, or to - as gzip",
		Example: "  dormouse vm export dev dev.img.gz",
	}
	command.WithKind(s, cmd, 2, 2, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		packed, err := c.OpenSerial(ctx, instance, v1alpha1.AccessExport, "")
		if err != nil {
			return err
		}
		defer packed.Close()
		return saveExport(s, packed, power.NameOf(instance), args[1])
	})
	return cmd
}

// saveExport writes the gzipped disk of the object called what to path.
func saveExport(s *command.Session, packed io.Reader, what, path string) error {
	if path == "-" {
		_, err := io.Copy(s.Out, packed)
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no ordinary file; name one, or - for standard output", path)
	}
	err := files.Replace(path, 0o600, func(file *os.File) error {
		if strings.HasSuffix(path, ".gz") {
			_, err := io.Copy(file, packed)
			return err
		}
		raw, err := gzip.NewReader(packed)
		if err == nil {
			_, err = files.CopySparse(file, raw, math.MaxInt64)
		}
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "%s exported to %s\n", what, path)
	return nil
}

func diskImportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "import NAME FILE",
		Short:   "Fill a Disk from a raw file, gzipped or not, or from -; it is created if need be",
		Example: "  dormouse disk import data data.img",
	}
	var size resource.QuantityValue
	cmd.Flags().Var(&size, "size", "the size of a new Disk; 0 is that of the raw file")
	fleet := cmd.Flags().String("fleet", "", "the Fleet of a new Disk")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace the data of a Disk that has been used")
	return s.WithCluster(cmd, 2, func(ctx context.Context, c *command.Cluster, args []string) error {
		source, length := s.In, int64(0)
		if args[1] != "-" {
			file, err := os.Open(args[1])
			if err != nil {
				return err
			}
			defer file.Close()
			info, err := file.Stat()
			if err != nil {
				return err
			}
			source = file
			length = info.Size()
		}
		raw, wasPacked, err := rawDisk(source)
		if err != nil {
			return fmt.Errorf("%s: %w", args[1], err)
		}
		disk := &v1alpha1.Disk{
			ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: args[0]},
			Spec:       v1alpha1.DiskSpec{Immediate: true},
		}
		disk.Spec.Resources.Storage = size.Quantity
		if size.IsZero() && !wasPacked {
			disk.Spec.Resources.Storage = *resource.NewQuantity((length+mebibyte-1)/mebibyte*mebibyte, resource.BinarySI)
		}
		if *fleet != "" {
			disk.Spec.FleetRef = &v1alpha1.NameRef{Name: v1alpha1.ObjectName(*fleet)}
		}
		if err := placeDisk(ctx, c, disk, *overwrite); err != nil {
			return err
		}
		to, err := openDisk(ctx, s, c, disk.Name, v1alpha1.AccessImport)
		if err != nil {
			return err
		}
		defer to.Close()
		if err := upload(to, raw); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "disk/%s imported\n", disk.Name)
		return nil
	})
}

// rawDisk returns a reader of the raw disk image in source, which may be gzipped. It rejects other formats, which a
// guest could not use without conversion.
func rawDisk(source io.Reader) (raw *bufio.Reader, wasPacked bool, err error) {
	raw = bufio.NewReader(source)
	if magic, _ := raw.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return nil, true, err
		}
		raw = bufio.NewReader(unpacked)
		wasPacked = true
	}
	start, err := raw.Peek(8)
	if len(start) == 0 && errors.Is(err, io.EOF) {
		err = errors.New("it is empty")
	}
	if len(start) == 0 {
		return nil, wasPacked, err
	}
	if format := images.Container(start); format != "" {
		return nil, wasPacked, fmt.Errorf("it is in the %s format; unpack it, or run: qemu-img convert -O raw", format)
	}
	return raw, wasPacked, nil
}

// placeDisk creates wanted. If the Disk exists but has no Fleet yet, it sets spec.immediate so that it is given one. If
// it has a Fleet it may contain data, so overwrite must be set.
func placeDisk(ctx context.Context, c *command.Cluster, wanted *v1alpha1.Disk, overwrite bool) error {
	var existing v1alpha1.Disk
	switch err := c.Get(ctx, client.ObjectKeyFromObject(wanted), &existing); {
	case apierrors.IsNotFound(err) && wanted.Spec.Resources.Storage.IsZero():
		return fmt.Errorf("there is no disk/%s, and this input does not tell its size; pass --size", wanted.Name)
	case apierrors.IsNotFound(err):
		return c.Create(ctx, wanted)
	case err != nil:
		return err
	case existing.Status.Fleet == "":
		return c.Patch(ctx, &existing, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"immediate":true}}`)))
	case !overwrite:
		return fmt.Errorf("disk/%s may hold data; to replace that, pass --overwrite", wanted.Name)
	}
	return nil
}

// upload sends the data and reads the host's reply at the same time, because the host may refuse at any point. An empty
// reply means that the data was stored.
func upload(to *tunnel.Stream, raw io.Reader) error {
	sent := make(chan error, 1)
	answered := make(chan error, 1)
	go func() { sent <- to.WritePacked(raw) }()
	go func() {
		refusal, err := io.ReadAll(io.LimitReader(to, 4096))
		if len(refusal) > 0 {
			err = errors.New(health.Plain(string(refusal)))
		}
		answered <- err
	}()
	select {
	case err := <-answered:
		return err
	case err := <-sent:
		if err != nil {
			return fmt.Errorf("%w; the Disk is left as it was", err)
		}
		return <-answered
	}
}
