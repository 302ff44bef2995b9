//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"time"

	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/javaimage"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	javaImage = "test.invalid/java:1"
	nodeImage = "test.invalid/node:1"
	// requestMiB is what each program requests, which is a little more than the largest holds.
	requestMiB = 512
	tableRows  = 500_000
)

// nodeCatalog does what examples/doze/Catalog.java does.
const nodeCatalog = `const size = 2_000_000;
const products = new Map();
for (let i = 0; i < size; i++) products.set("sku-" + i, { name: "Product number " + i, cents: 100 + (i % 9900) });
require("http")
  .createServer((request, response) => {
    response.end(request.url === "/healthz" ? "ok" : JSON.stringify(products.get("sku-" + Math.floor(Math.random() * size))));
  })
  .listen(8080);
`

// dozingProgram is one of the real programs. Each answer of its comes from a random place in its memory.
type dozingProgram struct {
	name string
	// container has its image, and its probe that runs every 10 s.
	container string
	port      int
}

const httpLiveness = "livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 10}"

var dozingPrograms = []dozingProgram{
	{"java", "image: " + javaImage + ", " + httpLiveness, 8080},
	{"node", "image: " + nodeImage + ", " + httpLiveness, 8080},
	{"go", "image: " + kit.WorkloadImage + `, args: [heap, "2000000"], ` + httpLiveness, 8080},
	{"postgres", "image: " + kit.PostgresImage + `, env: [{name: PGDATA, value: /data/pg}, {name: POSTGRES_PASSWORD, value: bench}],
	  livenessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1]}, periodSeconds: 10}`, 5432},
}

func (p dozingProgram) isDatabase() bool { return p.port == 5432 }

// manifest has no readiness probe, and the quickest startup probe, so that a cold wake is as quick as it can be.
func (p dozingProgram) manifest(name, dozeAfter string) string {
	storage := ""
	if p.isDatabase() {
		storage = "storage: {mountPath: /data, size: 1Gi}, "
	}
	return kit.AppYAML(name, fmt.Sprintf(`%ssleep: {after: never, dozeAfter: %s}, deploymentConfig: {
	  service: {ports: [{port: %d}]},
	  deployment: {template: {spec: {containers: [{name: main, %s, resources: {requests: {cpu: 20m, memory: %dMi}},
	    startupProbe: {tcpSocket: {port: %[3]d}, periodSeconds: 1, failureThreshold: 300}}]}}}}`,
		storage, dozeAfter, p.port, p.container, requestMiB))
}

func loadDozingPrograms(ctx context.Context, cluster *kit.Cluster) error {
	java, err := javaimage.Build(ctx, os.Stderr, "Catalog", examples.CatalogSource)
	if err != nil {
		return err
	}
	if err := cluster.Load(ctx, javaImage, java); err != nil {
		return err
	}
	node := &image.Builder{Entrypoint: []string{"/bin/node", "/catalog.js"}}
	node.AddBytes("/catalog.js", []byte(nodeCatalog))
	if err := node.AddProgram(ctx, "/bin/node", cluster.Path(nodeJS)); err != nil {
		return err
	}
	if err := cluster.Load(ctx, nodeImage, node); err != nil {
		return err
	}
	return cluster.LoadPostgres(ctx)
}

// firstByte returns the seconds from connecting to the first byte of an answer.
func (p dozingProgram) firstByte(ctx context.Context, from *kit.Client, ip string) (float64, error) {
	question := []byte("GET /item HTTP/1.0\r\n\r\n")
	want := byte('H')
	if p.isDatabase() {
		// PostgreSQL starts a backend for this, which reads its catalogs and then asks for the password.
		startup := "\x00\x03\x00\x00user\x00postgres\x00\x00"
		question = append(binary.BigEndian.AppendUint32(nil, uint32(4+len(startup))), startup...)
		want = 'R'
	}
	// While PostgreSQL starts, it answers with an error, and its client has to try again.
	for started := time.Now(); ; time.Sleep(floorPoll) {
		first, err := ask(ctx, from, net.JoinHostPort(ip, fmt.Sprint(p.port)), question)
		if err != nil || first == want {
			return time.Since(started).Seconds(), err
		}
	}
}

func ask(ctx context.Context, from *kit.Client, address string, question []byte) (first byte, err error) {
	conn, err := from.Dial(ctx, address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := conn.Write(question); err != nil {
		return 0, err
	}
	answer := make([]byte, 1)
	_, err = conn.Read(answer)
	return answer[0], err
}

// session returns a function that makes one request on a connection that stays open.
func (p dozingProgram) session(ctx context.Context, from *kit.Client, ip string) (request func() error, end func(), err error) {
	if p.isDatabase() {
		db, err := openPostgres(from, ip)
		if err != nil {
			return nil, nil, err
		}
		request = func() error {
			var name string
			return db.QueryRowContext(ctx, "SELECT name FROM products WHERE id = $1", 1+rand.IntN(tableRows)).Scan(&name)
		}
		return request, func() { _ = db.Close() }, nil
	}
	browser := from.HTTP()
	browser.Transport.(*http.Transport).DisableKeepAlives = false
	request = func() error {
		_, err := kit.Fetch(ctx, browser, http.MethodGet, "http://"+ip+":8080/item")
		return err
	}
	return request, browser.CloseIdleConnections, nil
}

func fillTable(ctx context.Context, from *kit.Client, ip string) error {
	db, err := openPostgres(from, ip)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, fmt.Sprintf(`CREATE TABLE products (id int PRIMARY KEY, name text);
	  INSERT INTO products SELECT i, repeat(md5(i::text), 4) FROM generate_series(1, %d) i`, tableRows))
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "VACUUM ANALYZE products")
	return err
}
