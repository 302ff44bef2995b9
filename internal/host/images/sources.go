//go:build linux

package images

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"dormouse.dev/dormouse/internal/netutil/egress"
)

// guarded is the transport for registries and URLs. Users choose those, so it refuses to connect to loopback addresses
// and to cloud metadata services.
var guarded = &http.Transport{
	Proxy:                 checkedProxy,
	TLSHandshakeTimeout:   30 * time.Second,
	ResponseHeaderTimeout: time.Minute,
	IdleConnTimeout:       time.Minute,
	DisableCompression:    true,
	DialContext:           (&net.Dialer{Timeout: 30 * time.Second, Control: refuseLocal}).DialContext,
}

func refuseLocal(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return checkAddress(to.Addr())
}

// checkAddress also refuses loopback addresses, because the runtime runs in the host's network namespace.
func checkAddress(address netip.Addr) error {
	if egress.Check(address) != nil || !address.IsGlobalUnicast() {
		return errors.New("images are not fetched from loopback or link-local addresses, nor from a cloud's metadata")
	}
	return nil
}

// checkedProxy applies checkAddress to a URL with an IP address, so that a proxy cannot be used to reach a forbidden
// one.
func checkedProxy(request *http.Request) (*url.URL, error) {
	if address, err := netip.ParseAddr(request.URL.Hostname()); err == nil {
		if err := checkAddress(address); err != nil {
			return nil, err
		}
	}
	return http.ProxyFromEnvironment(request)
}

func (c *Cache) findOnHost(_ context.Context, source Source) (origin, error) {
	name := strings.TrimPrefix(source.Reference, "host:")
	root := filepath.Join(c.hostDir, name)
	info, err := os.Stat(root)
	if err != nil || name == "" || strings.HasPrefix(name, ".") {
		return origin{}, errors.New("its host's image folder has nothing of that name; correct it, or ask an administrator to put it there")
	}
	paths := map[string]string{Disk: root}
	if info.IsDir() {
		for part := range limits {
			paths[part] = filepath.Join(root, part)
		}
	}
	found := origin{identity: source.Reference}
	for _, part := range slices.Sorted(maps.Keys(paths)) {
		if info, err := os.Stat(paths[part]); err == nil && info.Mode().IsRegular() {
			found.identity += fmt.Sprintf(" %s %d %d", part, info.Size(), info.ModTime().UnixNano())
		} else {
			delete(paths, part)
		}
	}
	// Copy the files instead of linking them, because a root disk is corrupted if its backing image changes.
	found.fetch = func(into folder) error {
		for part, path := range paths {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			err = into.put(part, file)
			_ = file.Close()
			if err != nil {
				return err
			}
		}
		return nil
	}
	return found, nil
}

// findAtURL resolves an image at a URL. The URL is part of its identity, since otherwise knowing the checksum of
// another tenant's cached image would be enough to boot it.
func findAtURL(ctx context.Context, source Source) (origin, error) {
	return origin{identity: source.Reference + " " + source.Checksum, fetch: func(into folder) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, source.Reference, nil)
		if err != nil {
			return errors.New("it is not a URL")
		}
		response, err := (&http.Client{Transport: guarded}).Do(request)
		if failure, ok := errors.AsType[*url.Error](err); ok {
			// Leave the URL out of the error, because it may contain a token.
			return failure.Err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("its server answers %d; correct the URL", response.StatusCode)
		}
		algorithm, sum, _ := strings.Cut(source.Checksum, ":")
		hash := sha256.New()
		if algorithm == "sha512" {
			hash = sha512.New()
		}
		download := io.TeeReader(response.Body, hash)
		if err := into.put(Disk, download); err != nil {
			return err
		}
		// The checksum is of the whole file, and an archive has more after its disk.
		if _, err := io.Copy(io.Discard, io.LimitReader(download, source.RootBytes)); err != nil {
			return err
		}
		// Do not reveal the actual checksum, because the URL may be one that only the host can read.
		if hex.EncodeToString(hash.Sum(nil)) != sum {
			return fmt.Errorf("what its server sends does not match imageChecksum; check both with %ssum", algorithm)
		}
		return nil
	}}, nil
}

// findInRegistry resolves an OCI image. It always asks the registry, so that nobody gets a cached image that they could
// not pull.
func findInRegistry(ctx context.Context, source Source) (origin, error) {
	reference, err := name.ParseReference(source.Reference)
	if err != nil {
		return origin{}, errors.New("it is no OCI reference, URL or host:NAME")
	}
	login, err := loginFor(reference.Context().RegistryStr(), source.DockerConfig)
	if err != nil {
		return origin{}, err
	}
	image, err := remote.Image(
		reference,
		remote.WithContext(ctx),
		remote.WithAuth(login),
		remote.WithTransport(guarded),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: "amd64"}),
	)
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		// Leave the body out of the error, because the server may not be a registry, and may be one that only the host
		// can read.
		return origin{}, fmt.Errorf("its registry answers %d; correct its name, or set imagePullSecret", refusal.StatusCode)
	}
	if err != nil {
		return origin{}, err
	}
	digest, err := image.Digest()
	return origin{identity: reference.Context().Name() + "@" + digest.String(), fetch: func(into folder) error {
		content := mutate.Extract(image)
		defer content.Close()
		return unpack(tar.NewReader(content), into)
	}}, err
}

// unpack extracts the one file in /disk, as in KubeVirt's container disks, and /kernel, /initrd and /cmdline. It
// ignores links.
func unpack(archive *tar.Reader, into folder) error {
	disks := 0
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		part, _, _ := strings.Cut(path.Clean("/" + header.Name)[1:], "/")
		if header.Typeflag != tar.TypeReg || limits[part] == 0 {
			continue
		}
		if part == Disk {
			disks++
			if disks > 1 {
				return errors.New("it has several files in /disk; keep one")
			}
		}
		if err := into.put(part, archive); err != nil {
			return err
		}
	}
}

// loginFor returns the credentials for a registry from a Docker configuration. It never runs the credential helpers
// that this may name.
func loginFor(registry string, dockerConfig []byte) (authn.Authenticator, error) {
	if len(dockerConfig) == 0 {
		return authn.Anonymous, nil
	}
	parsed, err := config.LoadFromReader(bytes.NewReader(dockerConfig))
	if err != nil {
		return nil, errors.New("imagePullSecret holds no Docker configuration; make it with kubectl create secret docker-registry")
	}
	for server, login := range parsed.AuthConfigs {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), "/")
		if known, err := name.NewRegistry(host); err == nil && known.RegistryStr() == registry {
			return authn.FromConfig(authn.AuthConfig{
				Username:      login.Username,
				Password:      login.Password,
				IdentityToken: login.IdentityToken,
				RegistryToken: login.RegistryToken,
			}), nil
		}
	}
	return authn.Anonymous, nil
}
