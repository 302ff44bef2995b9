//go:build linux

package kit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/internal/packaging/image"
)

// PostgresImage has PostgreSQL, psql and a shell.
const PostgresImage = "test.invalid/postgres:1"

// postgresEntrypoint reads the same variables as the official image's. START_DELAY makes it as slow as a large database.
const postgresEntrypoint = `set -e
sleep "${START_DELAY:-0}"
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" > /tmp/password
  BIN/initdb --username=postgres --pwfile=/tmp/password --no-locale --no-sync
  echo 'host all all all scram-sha-256' >> "$PGDATA/pg_hba.conf"
fi
exec BIN/postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c timezone=UTC0 -c log_timezone=UTC0
`

// LoadPostgres gives the node this machine's PostgreSQL, as there is no registry to pull one from.
// The tools must have Postgres and Busybox.
func (c *Cluster) LoadPostgres(ctx context.Context) error {
	server, err := filepath.EvalSymlinks(c.Path(Postgres))
	if err != nil {
		return err
	}
	bin := filepath.Dir(server)
	builder := &image.Builder{}
	root := filepath.Dir(bin)
	// The first two are conda-forge's layout, and the others Debian's.
	for _, pattern := range []string{"share", "lib/*.so", "../../../share/postgresql", "../../../share/zoneinfo/UTC"} {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, match := range matches {
			if info, statErr := os.Stat(match); statErr == nil && info.IsDir() {
				err = errors.Join(err, builder.AddTree(match, match))
			} else if strings.HasSuffix(match, "plpgsql.so") ||
				strings.HasSuffix(match, "dict_snowball.so") ||
				strings.HasSuffix(match, "UTC") {
				err = errors.Join(err, builder.AddFile(match, match))
			}
		}
	}
	err = errors.Join(err,
		builder.AddProgram(ctx, "/bin/sh", c.Path(Busybox)),
		builder.AddProgram(ctx, server, server),
		builder.AddProgram(ctx, bin+"/initdb", bin+"/initdb"),
		builder.AddProgram(ctx, "/bin/psql", bin+"/psql"),
		builder.AddProgram(ctx, "/bin/pg_isready", bin+"/pg_isready"),
	)
	if err != nil {
		return err
	}
	builder.AddBytes("/etc/passwd", []byte("postgres:x:"+image.NonRoot+"::/tmp:/bin/sh\n"))
	builder.Entrypoint = []string{"/bin/sh", "-c", strings.ReplaceAll(postgresEntrypoint, "BIN", "'"+bin+"'")}
	return c.Load(ctx, PostgresImage, builder)
}
