// Package script runs users' JavaScript and Go templates in processes of their own. Neither can be
// stopped from within, nor kept from taking all memory, and a process can be killed.
package script

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// WorkerCommand is the argument with which this program must call Work.
	WorkerCommand = "flow-script"
	maxMemory     = 256 << 20
	// outOfMemory is a worker's exit status.
	outOfMemory = 3
	idleLife    = time.Minute
	maxIdle     = 4
)

// Template is a named Go template.
type Template struct {
	Name    string `json:"name" required:"true"`
	Content string `json:"content"`
}

// Job is a script or, if it has Templates, the one of them called Entry.
type Job struct {
	Script    string
	Templates []Template
	Entry     string
	HTML      bool
	Input     value.Value
}

type result struct {
	Output value.Value
	Error  string
}

// Check returns the job's mistakes of syntax. It runs none of it.
func (j *Job) Check() (err error) {
	const maxSource = 64 << 10
	size := len(j.Script)
	for _, template := range j.Templates {
		size += len(template.Content)
	}
	switch {
	case size > maxSource:
		err = fmt.Errorf("it is longer than %d KiB; write a module for that", maxSource>>10)
	case len(j.Templates) > 0:
		_, err = compileTemplates(j)
	default:
		// Compiling works out constants, which can take for ever, so that is left to the worker.
		_, err = parseScript(j.Script)
	}
	return err
}

// Work does the jobs that come in, until there are no more.
func Work(in io.Reader, out io.Writer) error {
	debug.SetMemoryLimit(maxMemory * 3 / 4)
	jobs := json.NewDecoder(in)
	results := json.NewEncoder(out)
	// The first result says that start-up is over, which must not count against a job's time.
	for answer := (result{}); ; {
		var job Job
		if err := errors.Join(results.Encode(answer), jobs.Decode(&job)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		answer = do(&job)
	}
}

func do(job *Job) result {
	done := make(chan struct{})
	defer close(done)
	go watch(done, os.Getppid())
	var output value.Value
	var err error
	if len(job.Templates) > 0 {
		output, err = render(job)
	} else {
		output, err = runScript(job.Script, job.Input)
	}
	err = errors.Join(err, output.CheckLimits())
	if err != nil {
		return result{Error: err.Error()}
	}
	return result{Output: output}
}

// watch ends this process if the job takes too much memory, or outlives the parent that would have stopped it.
func watch(done <-chan struct{}, parent int) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for ticks := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-ticks:
		}
		metrics.Read(sample)
		if sample[0].Value.Uint64()+sample[1].Value.Uint64() > maxMemory || os.Getppid() != parent {
			os.Exit(outOfMemory)
		}
	}
}

type worker struct {
	cmd     *exec.Cmd
	jobs    *json.Encoder
	results *json.Decoder
}

// idle hands a worker that has ended one job to the next. Each job gets a fresh interpreter.
var (
	idle      = make(chan *worker)
	idlePlace = make(chan struct{}, maxIdle)
	self      = sync.OnceValues(os.Executable)
)

func takeWorker() (*worker, error) {
	select {
	case w := <-idle:
		return w, nil
	default:
	}
	path, err := self()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: path, Args: []string{path, WorkerCommand}}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	w := &worker{cmd: cmd, jobs: json.NewEncoder(in), results: json.NewDecoder(out)}
	if err := w.results.Decode(new(result)); err != nil {
		w.end()
		return nil, err
	}
	return w, nil
}

func (w *worker) end() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}

func (w *worker) rest() {
	select {
	case idlePlace <- struct{}{}:
		defer func() { <-idlePlace }()
		select {
		case idle <- w:
			return
		case <-time.After(idleLife):
		}
	default:
	}
	w.end()
}

// Run does a job within limit.
func Run(ctx context.Context, job *Job, limit time.Duration) (value.Value, error) {
	w, err := takeWorker()
	if err != nil {
		return value.Value{}, fmt.Errorf("starting a process for the script: %w", err)
	}
	ctx, cancel := context.WithTimeoutCause(
		ctx,
		limit,
		fmt.Errorf("it ran for longer than %s; look for an endless loop, or raise timeoutSeconds", limit),
	)
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = w.cmd.Process.Kill() })
	var answer result
	err = w.jobs.Encode(job)
	if err == nil {
		err = w.results.Decode(&answer)
	}
	if spared := spare(); !spared || err != nil {
		w.end()
		if !spared {
			return value.Value{}, context.Cause(ctx)
		} else if w.cmd.ProcessState.ExitCode() == outOfMemory {
			return value.Value{}, fmt.Errorf("it took more than %d MiB of memory; look for an endless loop", maxMemory>>20)
		}
		return value.Value{}, fmt.Errorf("its process ended (%s), most likely for want of memory", w.cmd.ProcessState)
	}
	go w.rest()
	if answer.Error != "" {
		return value.Value{}, errors.New(answer.Error)
	}
	return answer.Output, nil
}
