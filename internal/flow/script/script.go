// Package script runs users' JavaScript and Go templates in worker processes. Inside the module's own process, neither
// could be reliably interrupted or limited in memory. A worker can simply be killed.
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
	// WorkerCommand is the argument with which Run starts this executable as a worker. The program must then call Work.
	WorkerCommand = "flow-script"
	maxMemory     = 256 << 20
	// outOfMemory is the exit status of a worker that has exceeded maxMemory.
	outOfMemory = 3
	idleTimeout = time.Minute
	maxIdle     = 4
)

// Template is a named Go template.
type Template struct {
	Name    string `json:"name" required:"true"`
	Content string `json:"content"`
}

// Job is one call of Script or, if Templates is set, of the template named Entry.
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

// Check returns the job's syntax errors, without running any of it.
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
		// Only parse here. Compiling evaluates constant expressions, which can take arbitrarily long, so it is left to
		// the worker.
		_, err = parseScript(j.Script)
	}
	return err
}

// Work is the main loop of a worker. It reads jobs from in and writes their results to out, until in is closed.
func Work(in io.Reader, out io.Writer) error {
	debug.SetMemoryLimit(maxMemory * 3 / 4)
	jobs := json.NewDecoder(in)
	results := json.NewEncoder(out)
	// The first, empty result tells the parent that the worker has started, so that start-up does not count against a job's timeout.
	var answer result
	for {
		if err := results.Encode(answer); err != nil {
			return err
		}
		var job Job
		err := jobs.Decode(&job)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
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

// watch exits the process if the job uses too much memory, or if the parent has died and so cannot enforce the timeout.
func watch(done <-chan struct{}, parent int) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	ticks := time.Tick(5 * time.Millisecond)
	for {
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

// idle passes a worker that has finished a job to the next caller of Run, and idleSlots limits how many may wait. Only
// the process is reused: each job gets a fresh interpreter.
var (
	idle      = make(chan *worker)
	idleSlots = make(chan struct{}, maxIdle)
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
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	w := &worker{cmd: cmd, jobs: json.NewEncoder(in), results: json.NewDecoder(out)}
	if err := w.results.Decode(new(result)); err != nil {
		w.kill()
		return nil, err
	}
	return w, nil
}

func (w *worker) kill() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}

// park offers the worker for reuse, and kills it if too many are idle or nobody takes it within idleTimeout.
func (w *worker) park() {
	select {
	case idleSlots <- struct{}{}:
		defer func() { <-idleSlots }()
		select {
		case idle <- w:
			return
		case <-time.After(idleTimeout):
		}
	default:
	}
	w.kill()
}

// Run runs a job in a worker, and kills the worker if the job takes longer than limit.
func Run(ctx context.Context, job *Job, limit time.Duration) (value.Value, error) {
	w, err := takeWorker()
	if err != nil {
		return value.Value{}, fmt.Errorf("starting a process for the script: %w", err)
	}
	tooLong := fmt.Errorf("it ran for longer than %s; look for an endless loop, or raise timeoutSeconds", limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, tooLong)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = w.cmd.Process.Kill() })
	var answer result
	err = w.jobs.Encode(job)
	if err == nil {
		err = w.results.Decode(&answer)
	}
	inTime := stop()
	if !inTime {
		w.kill()
		return value.Value{}, context.Cause(ctx)
	}
	if err != nil {
		w.kill()
		if w.cmd.ProcessState.ExitCode() == outOfMemory {
			return value.Value{}, fmt.Errorf("it took more than %d MiB of memory; look for an endless loop", maxMemory>>20)
		}
		return value.Value{}, fmt.Errorf("its process ended (%s), most likely for want of memory", w.cmd.ProcessState)
	}
	go w.park()
	if answer.Error != "" {
		return value.Value{}, errors.New(answer.Error)
	}
	return answer.Output, nil
}
