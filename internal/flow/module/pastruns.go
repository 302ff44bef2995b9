package module

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// A replica has its traces only in memory. When it is told to stop, it adds them to a Secret, so that a sleep or an upgrade
// loses none, and so that listing runs wakes nothing. It is a Secret because a trace may have messages.

const (
	pastRunsVersion = 1
	pastRunsKey     = "runs.json.gz"
	// maxPastRuns is the most that the Secret holds, and maxPastRunsText what that may expand to.
	maxPastRuns     = 900 << 10
	maxPastRunsText = 32 << 20
	// handOverTimeout limits how long a replica takes to end after its drain.
	handOverTimeout = 4 * time.Second
)

// pastRuns is the content of the Secret. This is a stored format, so later releases must be able to read it.
type pastRuns struct {
	FormatVersion int                    `json:"formatVersion"`
	Flows         map[types.UID]pastFlow `json:"flows"`
}

type pastFlow struct {
	Traces []trace.Run `json:"traces,omitempty"`
	// Steps is what the store said of a durable flow, and StepsError why that may not be all.
	Steps      []trace.Run `json:"steps,omitempty"`
	StepsError string      `json:"stepsError,omitempty"`
	// Running is what the replica ran. It takes the place of an edit that turns out to have a mistake.
	Running *pastGeneration `json:"running,omitempty"`
}

type pastGeneration struct {
	Generation int64             `json:"generation"`
	Spec       v1alpha1.FlowSpec `json:"spec"`
}

// decodePastRuns returns no runs for no data.
func decodePastRuns(data []byte) (*pastRuns, error) {
	past := &pastRuns{FormatVersion: pastRunsVersion}
	if len(data) == 0 {
		return past, nil
	}
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, maxPastRunsText)).Decode(past)
	}
	if err == nil && past.FormatVersion != pastRunsVersion {
		err = fmt.Errorf("it has the format %d of a newer Dormouse", past.FormatVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("the Secret %s cannot be read, so earlier runs are missing; delete it: %w", names.PastRuns, err)
	}
	return past, nil
}

// encode drops the oldest traces of every flow until the rest fit.
func (p *pastRuns) encode() ([]byte, error) {
	for count := trace.Kept; ; count /= 2 {
		for uid, flow := range p.Flows {
			flow.Traces = trace.Latest(flow.Traces, count)
			if count == 0 {
				flow.Running = nil
			}
			if count == 0 && len(flow.Steps) > 0 {
				flow = pastFlow{StepsError: "its steps are too many to list while it sleeps; run: dormouse wake flowmodule/standard"}
			}
			p.Flows[uid] = flow
		}
		text, err := json.Marshal(p)
		if err != nil {
			return nil, err
		}
		if len(text) > maxPastRunsText && count > 0 {
			continue
		}
		var packed bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		_, _ = packer.Write(text)
		if err := packer.Close(); err != nil || packed.Len() <= maxPastRuns || count == 0 {
			return packed.Bytes(), err
		}
	}
}

// handOver leaves behind what only this replica knows. Call it once its runs have ended.
func (r *replica) handOver(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	var flows v1alpha1.FlowList
	if err := r.uncached.List(ctx, &flows, client.InNamespace(r.Namespace)); err != nil {
		slog.Warn("this replica's traces are lost", "error", err)
		return
	}
	own := map[types.UID]pastFlow{}
	for i := range flows.Items {
		own[flows.Items[i].UID] = r.lastWordOn(ctx, &flows.Items[i])
	}
	isRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, isRace, func() error { return r.addPastRuns(ctx, flows.Items, own) }); err != nil {
		slog.Warn("this replica's traces are lost", "error", err)
	}
}

// lastWordOn returns this replica's traces of flow, and its steps in the store. A run may have been accepted just as the
// flows fell asleep, so if a step is waiting, it asks for a wake.
func (r *replica) lastWordOn(ctx context.Context, flow *v1alpha1.Flow) pastFlow {
	past := pastFlow{Traces: r.recorder.Runs(flow.Name)}
	if running, _ := r.engine.Nodes(flow.Name); running != nil && running.UID == flow.UID {
		past.Running = &pastGeneration{running.Generation, running.Spec}
	}
	open := r.durable.open.Load()
	if !flow.Spec.Durable || open == nil {
		return past
	}
	// Leave time to write the Secret, even if the store does not answer.
	asking, cancel := context.WithTimeout(ctx, handOverTimeout/4)
	defer cancel()
	steps, err := open.Steps(asking, string(restore.ID(flow)))
	past.Steps = append([]trace.Run{}, steps...)
	if err != nil {
		past.StepsError = err.Error()
	}
	if slices.ContainsFunc(steps, func(step trace.Run) bool { return step.Waiting > 0 }) {
		if err := r.editActivity(ctx, func(activity *v1alpha1.FlowActivity) { activity.NeededBy = stepsOf(flow.Name) }); err != nil {
			slog.Warn("steps may wait until the next wake", "flow", flow.Name, "error", err)
		}
	}
	return past
}

// addPastRuns adds own to the Secret, and drops the flows that no longer exist.
func (r *replica) addPastRuns(ctx context.Context, flows []v1alpha1.Flow, own map[types.UID]pastFlow) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: names.PastRuns}}
	if err := r.uncached.Get(ctx, r.key(secret.Name), secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	earlier, err := decodePastRuns(secret.Data[pastRunsKey])
	if err != nil {
		return err
	}
	next := &pastRuns{FormatVersion: pastRunsVersion, Flows: map[types.UID]pastFlow{}}
	for i := range flows {
		uid := flows[i].UID
		flow := earlier.Flows[uid]
		flow.Traces = slices.Concat(flow.Traces, own[uid].Traces)
		if last := own[uid].Running; last != nil && (flow.Running == nil || flow.Running.Generation < last.Generation) {
			flow.Running = last
		}
		if own[uid].Steps != nil {
			flow.Steps = own[uid].Steps
			flow.StepsError = own[uid].StepsError
		}
		next.Flows[uid] = flow
	}
	data, err := next.encode()
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{pastRunsKey: data}
	if secret.UID != "" {
		return r.uncached.Update(ctx, secret)
	}
	if standard := r.module(ctx, v1alpha1.StandardModule); standard.UID != "" {
		secret.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: v1alpha1.GroupVersion.String(), Kind: "FlowModule", Name: standard.Name, UID: standard.UID},
		}
	}
	return r.uncached.Create(ctx, secret)
}

// generationThatRan returns flow as it was in its status.runningGeneration, or nil if no replica has left that behind.
func (r *replica) generationThatRan(ctx context.Context, flow *v1alpha1.Flow) *v1alpha1.Flow {
	past, err := readPastFlow(ctx, r.uncached, flow)
	if err != nil || past.Running == nil || past.Running.Generation != flow.Status.RunningGeneration {
		return nil
	}
	earlier := flow.DeepCopy()
	earlier.Generation = past.Running.Generation
	earlier.Spec = past.Running.Spec
	return earlier
}

// readPastFlow returns what replicas that have ended knew of flow.
func readPastFlow(ctx context.Context, api client.Reader, flow *v1alpha1.Flow) (pastFlow, error) {
	var secret corev1.Secret
	if err := api.Get(ctx, client.ObjectKey{Namespace: flow.Namespace, Name: names.PastRuns}, &secret); err != nil {
		return pastFlow{}, client.IgnoreNotFound(err)
	}
	past, err := decodePastRuns(secret.Data[pastRunsKey])
	if err != nil {
		return pastFlow{}, err
	}
	return past.Flows[flow.UID], nil
}
