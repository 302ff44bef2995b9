// Command workload is the application that tests run in pods. It has no handler for
// SIGTERM, so a connection that reaches a pod as it is stopped is lost, and a test sees that.
//
//	workload                 serve
//	workload slow DURATION   serve, but fail / at first
//	workload heap ENTRIES    serve, with a map of about 150 bytes for each entry in memory
//	workload idle            listen on nothing
//	workload exit CODE [DELAY]
//	workload append FILE     add a line to FILE, and end
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

func main() {
	args := slices.Concat(os.Args[1:], []string{"", ""})
	switch args[0] {
	case "idle":
		time.Sleep(24 * time.Hour)
	case "exit":
		code, _ := strconv.Atoi(args[1])
		delay, _ := time.ParseDuration(args[2])
		time.Sleep(delay)
		os.Exit(code)
	case "append":
		earlier, _ := os.ReadFile(args[1])
		must(os.WriteFile(args[1], append(earlier, "run\n"...), 0o666))
	case "heap":
		entries, _ := strconv.Atoi(args[1])
		fillHeap(entries)
		serve(time.Now())
	default:
		warmUp, _ := time.ParseDuration(args[1])
		serve(time.Now().Add(warmUp))
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	must(err)
	return listener
}

func serve(readyAt time.Time) {
	rpc := grpc.NewServer()
	healthv1.RegisterHealthServer(rpc, health.NewServer())
	rpcListener := listen(":9000")
	banner := listen(":7000")
	metrics := listen(":9090")
	go func() { must(rpc.Serve(rpcListener)) }()
	go func() { must(http.Serve(metrics, web(readyAt))) }()
	go speakFirst(banner)
	fmt.Println("serving")
	must(http.Serve(listen(":8080"), web(readyAt)))
}

// speakFirst greets, echoes until the client has finished sending, and then has the last word.
func speakFirst(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		must(err)
		go func() {
			defer conn.Close()
			fmt.Fprintln(conn, "hello")
			count, _ := io.Copy(conn, conn)
			fmt.Fprintln(conn, "got", count)
		}()
	}
}

func web(readyAt time.Time) http.Handler {
	pod, _ := os.Hostname()
	mux := http.NewServeMux()
	handle := func(path string, answer func(*http.Request) ([]byte, error)) {
		mux.HandleFunc(path, func(response http.ResponseWriter, request *http.Request) {
			body, err := answer(request)
			if err != nil {
				http.Error(response, err.Error(), http.StatusInternalServerError)
				return
			}
			_, _ = response.Write(body)
		})
	}
	handle("/", func(*http.Request) ([]byte, error) {
		if time.Now().Before(readyAt) {
			return nil, errors.New("still warming up")
		}
		return []byte(pod), nil
	})
	handle("/sum", func(*http.Request) ([]byte, error) { return sumOfHeap(), nil })
	handle("/item", func(*http.Request) ([]byte, error) { return anyItem(), nil })
	handle("/healthz", func(*http.Request) ([]byte, error) { return nil, nil })
	handle("/env", func(r *http.Request) ([]byte, error) { return []byte(os.Getenv(r.FormValue("name"))), nil })
	handle("/read", func(r *http.Request) ([]byte, error) { return os.ReadFile(r.FormValue("file")) })
	handle("/write", func(r *http.Request) ([]byte, error) {
		return nil, os.WriteFile(r.FormValue("file"), []byte(r.FormValue("text")), 0o666)
	})
	handle("/call", func(r *http.Request) ([]byte, error) {
		request, err := http.NewRequestWithContext(r.Context(), r.FormValue("method"), r.FormValue("url"), nil)
		if err != nil {
			return nil, err
		}
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return fmt.Appendf(nil, "%d %s", response.StatusCode, body), err
	})
	mux.HandleFunc("/ws", func(response http.ResponseWriter, request *http.Request) {
		if socket, err := websocket.Accept(response, request, nil); err == nil {
			conn := websocket.NetConn(request.Context(), socket, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	})
	return mux
}
