package store

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

var recordAs = flag.String("record", "", "write a store's messages to testdata/stored/`NAME`.json")

// storedMessage is a message from any stream or bucket. The fixture cannot be a copy of the server's own files, because
// the messages in those expire.
type storedMessage struct {
	Subject string          `json:"subject"`
	Data    json.RawMessage `json:"data"`
}

// Each file is a store as one release left it: step 1 has failed, 2 waits, and 4 had ended with 8 to follow when its replica died.
func TestAStoredStoreOpens(t *testing.T) {
	if *recordAs != "" {
		recordStore(t, filepath.Join("testdata/stored", *recordAs+".json"))
	}
	paths, _ := filepath.Glob("testdata/stored/*.json")
	if len(paths) == 0 {
		t.Fatal("there is none")
	}
	for _, path := range paths {
		s := load(t, path)
		performed := make(chan engine.Step, 4)
		failed, err := s.Failed(t.Context(), "uid")
		must(t, err)
		if len(failed) != 1 || failed[0].Failures[0].Message != "broken" {
			t.Fatalf("%s: the failed steps are %v", path, failed)
		}
		_, err = s.Retry(t.Context(), "uid", step(1).Run)
		must(t, err)
		go func() {
			_ = s.Work(t.Context(), &Worker{
				FlowID: "uid",
				Module: "standard",
				Abort:  t.Context(),
				Perform: func(_ context.Context, step engine.Step) ([]engine.Step, error) {
					performed <- step
					return nil, nil
				},
			}, func() {})
		}()
		for keys := uint64(0); keys != 1|2|8; {
			select {
			case got := <-performed:
				keys |= got.Key
				if got.Key == 4 ||
					got.Name() != new(step(got.Key)).Name() ||
					got.Edge != step(1).Edge ||
					got.Data.String() != step(1).Data.String() {
					t.Fatalf("%s: got %+v", path, got)
				}
			case <-time.After(time.Minute):
				t.Fatalf("%s: a step is missing", path)
			}
		}
	}
}

func load(t *testing.T, path string) *Store {
	s := open(t)
	var messages []storedMessage
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, &messages))
	for _, message := range messages {
		_, err := s.js.Publish(t.Context(), message.Subject, message.Data)
		must(t, err)
	}
	return s
}

func recordStore(t *testing.T, path string) {
	s := open(t)
	ctx := t.Context()
	must(t, s.fail(ctx, new(step(1)), &component.Failure{Node: "b", Message: "broken"}))
	must(t, s.Put(ctx, []engine.Step{step(2), step(4)}))
	_, err := s.perform(ctx, &Worker{
		Perform: func(context.Context, engine.Step) ([]engine.Step, error) { return []engine.Step{step(8)}, nil },
	}, new(step(4)), 1)
	must(t, err)
	var messages []storedMessage
	for info := range s.js.ListStreams(ctx).Info() {
		stream, err := s.js.Stream(ctx, info.Config.Name)
		must(t, err)
		for i := range info.State.Msgs {
			message, err := stream.GetMsg(ctx, i+1)
			must(t, err)
			messages = append(messages, storedMessage{message.Subject, message.Data})
		}
	}
	text, err := json.MarshalIndent(messages, "", "  ")
	must(t, err)
	must(t, os.WriteFile(path, append(text, '\n'), 0o644))
}
